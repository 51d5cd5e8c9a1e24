---
# First, so that no service writes to what Kubespray has deleted.
- name: Remove block-ipam's services, routes and rules
  ansible.builtin.include_role:
    name: block_ipam
    tasks_from: reset.yml

- name: Run Kubespray's reset role
  ansible.builtin.include_role:
    name: "{{ block_ipam_kubespray_roles }}/reset"
    public: true
  tags: always

- name: Note that the node runs no pod
  ansible.builtin.set_fact:
    block_ipam_was_reset: true # noqa: var-naming[no-role-prefix]
