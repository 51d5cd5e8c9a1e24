---
# The other roles beside block_ipam hide Kubespray's of the same names, and must hand over to them.
# Each depends on this one.
- name: Check that Kubespray's roles can be run from block-ipam's
  ansible.builtin.assert:
    that: (block_ipam_kubespray_roles ~ '/network_plugin/tasks/main.yml') is file
    fail_msg: >-
      {{ "This Kubespray is older than 2.31, so block-ipam cannot run from inside it. "
         ~ "Take block-ipam's roles off ANSIBLE_ROLES_PATH, use calico or cni as kube_network_plugin, "
         ~ "and run block-ipam.yml afterwards." if block_ipam_kubespray_roles
         else "ANSIBLE_ROLES_PATH must name Kubespray's roles folder after block-ipam's." }}
    quiet: true
  tags: always
