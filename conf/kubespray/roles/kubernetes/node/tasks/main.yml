---
- name: Run Kubespray's node role
  ansible.builtin.include_role:
    name: "{{ block_ipam_kubespray_roles }}/kubernetes/node"
    public: true
  tags: always

- name: Prepare a control plane node that is about to join
  ansible.builtin.include_role:
    name: block_ipam
    tasks_from: join.yml
    apply:
      tags: block_ipam
  tags: block_ipam
