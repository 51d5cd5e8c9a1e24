---
- name: Read Calico's ConfigMap
  ansible.builtin.command: >-
    {{ block_ipam_kubectl }} --namespace kube-system get configmap/calico-config --output json
  delegate_to: "{{ block_ipam_control_plane }}"
  run_once: true # noqa: run-once[task]
  register: block_ipam_calico_config
  check_mode: false
  changed_when: false

# Kubespray does not wait for calico-node on a new control plane node.
- name: Read the network that Calico's installer wrote
  ansible.builtin.slurp:
    src: "{{ block_ipam_conflist }}"
  register: block_ipam_calico_file
  until: block_ipam_calico_file is succeeded
  retries: 60
  delay: 5
