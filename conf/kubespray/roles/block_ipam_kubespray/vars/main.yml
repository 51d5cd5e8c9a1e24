---
# The folder of Kubespray's own roles.
block_ipam_kubespray_roles: >-
  {{ lookup('ansible.builtin.config', 'DEFAULT_ROLES_PATH')
     | product(['network_plugin/cni']) | map('path_join') | select('directory')
     | map('dirname') | map('dirname') | first | default('') }}

# Block mode without Calico, going by the inventory alone.
block_ipam_kubespray_uses_blocks: >-
  {{ kube_network_plugin | default('calico') in ['cni', 'custom_cni', 'none']
     and block_ipam_mode | default('host-local' if calico_ipam_host_local | default(false) | bool else 'block') == 'block' }}
