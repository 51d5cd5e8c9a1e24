---
- name: See what calico-ipam is
  ansible.builtin.stat:
    path: /opt/cni/bin/calico-ipam
    get_checksum: false
  register: block_ipam_calico_ipam

# Only the service makes the link, because it waits for Calico's installer, which may be running.
# "started" would not wait for a run that has already begun.
- name: Link calico-ipam to block-ipam
  ansible.builtin.systemd_service:
    name: block-ipam-calico.service
    state: restarted
  when:
    - block_ipam_calico_ipam.stat.lnk_target | default('') != 'block-ipam'
    - not (ansible_check_mode and block_ipam_new_units is changed)
