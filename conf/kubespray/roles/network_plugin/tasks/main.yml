---
# This folder hides Kubespray's role of the same name, so it must hand over to that role.
# Without this file a run would pass and install no network at all.
- name: Run Kubespray's network_plugin role
  ansible.builtin.include_tasks: "{{ network_plugin_real }}"
  vars:
    network_plugin_real: >-
      {{ (lookup('ansible.builtin.config', 'DEFAULT_ROLES_PATH')
          | product(['network_plugin/cni']) | map('path_join') | select('directory') | first
          | default(undef("ANSIBLE_ROLES_PATH must name Kubespray's roles folder after block-ipam's"))
          | dirname) ~ '/tasks/main.yml' }}
  tags: always

- name: Add block-ipam to the network that Kubespray installed
  ansible.builtin.include_role:
    name: block_ipam
    apply:
      tags: [network, block_ipam]
  when: kube_network_plugin != 'custom_cni'
  tags: [network, block_ipam]
