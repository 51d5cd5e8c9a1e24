---
- name: Run Kubespray's network_plugin role
  ansible.builtin.include_tasks: "{{ block_ipam_kubespray_roles }}/network_plugin/tasks/main.yml"
  tags: always

- name: Add block-ipam to the network that Kubespray installed
  ansible.builtin.include_role:
    name: block_ipam
    apply:
      tags: [network, block_ipam]
  when: kube_network_plugin != 'custom_cni'
  tags: [network, block_ipam]
