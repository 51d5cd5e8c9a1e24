---
# Kubespray refuses plugin names that it does not know, so block-ipam stands in for custom_cni.
- name: Install block-ipam as the network plugin
  ansible.builtin.include_role:
    name: block_ipam
    apply:
      tags: [network, custom_cni, block_ipam]
  tags: block_ipam
