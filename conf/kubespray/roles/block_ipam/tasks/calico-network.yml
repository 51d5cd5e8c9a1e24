---
# calico-node writes this to the node whenever it starts.
- name: Put the ipam section in Calico's ConfigMap
  ansible.builtin.command:
    cmd: >-
      {{ block_ipam_kubectl }} --namespace kube-system patch configmap calico-config --patch-file /dev/stdin
      {{ '--dry-run=server' if ansible_check_mode else '' }}
    stdin: "{{ {'data': {'cni_network_config': block_ipam_wanted | to_nice_json(indent=2)}} | to_json }}"
  vars:
    block_ipam_wanted: >-
      {{ lookup('ansible.builtin.template', 'conflist.j2', convert_data=false,
                template_vars={'block_ipam_calico_network': block_ipam_calico_template}) | from_json }}
  when:
    - block_ipam_wanted != block_ipam_calico_template
    - block_ipam_state == 'present' or block_ipam_whole_cluster
  delegate_to: "{{ block_ipam_control_plane }}"
  run_once: true # noqa: run-once[task]
  check_mode: false
  changed_when: true

# Compared as data, because Calico's installer keeps Kubespray's layout.
- name: Put the ipam section in the node's network
  ansible.builtin.template:
    src: conflist.j2
    dest: "{{ block_ipam_conflist }}"
    mode: "0600"
  when: lookup('ansible.builtin.template', 'conflist.j2', convert_data=false) | from_json != block_ipam_calico_network
