---
# What Kubespray's reset leaves. It needs no cluster and no executable, so it can run before or after.
- name: Look at the node
  ansible.builtin.import_tasks: survey.yml

- name: Remove the services, and with them the masquerading rules
  ansible.builtin.import_tasks: units.yml
  vars:
    block_ipam_units: []
    block_ipam_wanted_settings: []
    block_ipam_foreign_units: []

- name: Remove the routes
  ansible.builtin.import_tasks: flush-routes.yml

- name: Remove the link to the executable, the last metrics, and state outside /var/lib/cni
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: >-
    {{ [block_ipam_bin_dir ~ '/block-ipam']
       + ([block_ipam_metrics_dir ~ '/block-ipam.prom'] if block_ipam_metrics_dir else [])
       + ([block_ipam_data_dir ~ '/' ~ block_ipam_network_name] if 'dataDir' in block_ipam_options else []) }}
