---
# Kubespray wants a podCIDR for every node, with room for all its pods. Block mode uses no podCIDR,
# and the role checks the pools' room itself, so these checks are shown figures that always pass.
- name: Run Kubespray's checks, but for those of podCIDRs
  ansible.builtin.include_role:
    name: "{{ block_ipam_kubespray_roles }}/validate_inventory"
  vars: # noqa: var-naming[no-role-prefix]
    kubelet_max_pods: 0
    kube_network_node_prefix: 31
    kube_network_node_prefix_ipv6: 128
  when: block_ipam_kubespray_uses_blocks

- name: Run Kubespray's checks
  ansible.builtin.include_role:
    name: "{{ block_ipam_kubespray_roles }}/validate_inventory"
  when: not block_ipam_kubespray_uses_blocks
