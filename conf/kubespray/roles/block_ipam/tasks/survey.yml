---
- name: See what the node has
  ansible.builtin.find:
    paths: [/opt/cni/bin, /etc/cni/net.d, /etc/systemd/system, /etc/default]
    file_type: any
  register: block_ipam_found
