---
# Derived values. Each fallback is Kubespray's own default, which this role cannot always see.

block_ipam_plugin: "{{ kube_network_plugin | default('calico') }}"
block_ipam_under_calico: "{{ block_ipam_plugin == 'calico' }}"
block_ipam_ledger: >-
  {{ 'none' if block_ipam_mode == 'host-local' else 'calico' if block_ipam_under_calico else 'kubernetes' }}

block_ipam_node: "{{ kube_override_hostname | default(inventory_hostname, true) | lower }}"
block_ipam_hosts: >-
  {{ (groups['kube_control_plane'] + groups['kube_node'] | default([]) + groups['calico_rr'] | default([])) | unique }}
block_ipam_whole_cluster: "{{ block_ipam_hosts is subset(ansible_play_batch) }}"
block_ipam_control_plane: "{{ groups['kube_control_plane'] | first }}"

block_ipam_executable: /opt/cni/bin/block-ipam
# Kubespray gives the whole folder to this user at each run.
block_ipam_owner: "{{ cni_bin_owner | default(block_ipam_plugin_folder.stat.pw_name | default('root')) }}"
block_ipam_data_dir: "{{ block_ipam_options.dataDir | default('/var/lib/cni/block-ipam') }}"
block_ipam_bin_dir: "{{ bin_dir | default('/usr/local/bin') }}"
block_ipam_kube_dir: "{{ kube_config_dir | default('/etc/kubernetes') }}"
block_ipam_kubectl: "{{ block_ipam_bin_dir }}/kubectl --kubeconfig {{ block_ipam_kube_dir }}/admin.conf"
block_ipam_conflist: "/etc/cni/net.d/10-{{ 'calico' if block_ipam_under_calico else 'block-ipam' }}.conflist"
block_ipam_source: "{{ block_ipam_file or block_ipam_url }}"
block_ipam_digest: >-
  {{ block_ipam_checksum[block_ipam_arch] | default('') if block_ipam_checksum is mapping else block_ipam_checksum }}
block_ipam_staged: "{{ block_ipam_stage.path }}/block-ipam"
block_ipam_staged_network: "{{ block_ipam_stage.path }}/{{ block_ipam_conflist | basename }}"

# Kubespray works out proxy_env and no_proxy in roles that our own playbook does not run.
block_ipam_no_proxy: >-
  {{ no_proxy | default(['localhost', '127.0.0.1', block_ipam_hosts, additional_no_proxy | default('')]
                        | flatten | select | join(',')) }}
block_ipam_proxy_env: >-
  {{ {'http_proxy': http_proxy | default(''), 'https_proxy': https_proxy | default(''),
      'no_proxy': block_ipam_no_proxy if http_proxy is defined or https_proxy is defined else '',
      'SSL_CERT_FILE': https_proxy_cert_file | default('')}
     | dict2items | selectattr('value') | items2dict
     | combine(proxy_env | default({}) | dict2items | selectattr('value') | items2dict) }}

block_ipam_cidrs: >-
  {{ ([block_ipam_pools] | flatten | join(',')).split(',') | map('trim') | select | list }}
block_ipam_cidrs_ipv4: "{{ block_ipam_cidrs | reject('search', ':') | list }}"
block_ipam_cidrs_ipv6: "{{ block_ipam_cidrs | select('search', ':') | list }}"

# Addresses and CIDRs that are not for pods.
block_ipam_taken: >-
  {{ [kube_service_addresses | default('10.233.0.0/18'), kube_service_addresses_ipv6 | default('fd85:ee78:d8a6:8607::1000/116'),
      ip | default(ansible_facts.default_ipv4.address | default('')), ip6 | default(ansible_facts.default_ipv6.address | default(''))]
     | select | list }}

block_ipam_families: "{{ block_ipam_all_families | selectattr('cidrs') | list }}"
block_ipam_all_families:
  - name: IPv4
    cidrs: "{{ block_ipam_cidrs_ipv4 }}"
    pattern: '\.'
    everywhere: 0.0.0.0/0
    pod_cidr: usePodCidr
    iptables: iptables
    flag: ""
    block_size: "{{ block_ipam_block_size }}"
    node_prefix: "{{ kube_network_node_prefix | default(24) }}"
    vxlan_mode: "{{ calico_vxlan_mode | default('Always') }}"
  - name: IPv6
    cidrs: "{{ block_ipam_cidrs_ipv6 }}"
    pattern: ":"
    everywhere: "::/0"
    pod_cidr: usePodCidrIPv6
    iptables: ip6tables
    flag: -ipv6
    block_size: "{{ block_ipam_block_size_ipv6 }}"
    node_prefix: "{{ kube_network_node_prefix_ipv6 | default(120) }}"
    vxlan_mode: "{{ calico_vxlan_mode_ipv6 | default('Always') }}"

block_ipam_section: "{{ lookup('ansible.builtin.template', 'ipam.yml.j2') | from_yaml }}"

# A control plane node's admin.conf can list Nodes, which a kubelet's certificate cannot.
block_ipam_collects_nodes: "{{ block_ipam_ledger != 'none' and 'kube_control_plane' in group_names }}"

block_ipam_least_version: 0.3.0

# Beside the unit that masquerades from the boot on, since only the agent puts lost rules back.
block_ipam_agent_masquerades: >-
  {{ block_ipam_agent | bool and block_ipam_masquerade | bool and block_ipam_ledger == 'kubernetes' }}

block_ipam_all_units:
  - {name: block-ipam-gc.service, wanted: true, started: false}
  - {name: block-ipam-gc.timer, wanted: "{{ not block_ipam_agent | bool }}", started: true}
  - {name: block-ipam-agent.service, wanted: "{{ block_ipam_agent | bool }}", started: true}
  - {name: block-ipam-metrics.service, wanted: "{{ block_ipam_metrics_dir is truthy }}", started: false}
  - {name: block-ipam-metrics.timer, wanted: "{{ block_ipam_metrics_dir is truthy }}", started: true}
  - {name: block-ipam-controller.service, wanted: "{{ block_ipam_collects_nodes }}", started: true}
  # An upgrade removes these two.
  - {name: block-ipam-gc-nodes.service, wanted: false, started: false}
  - {name: block-ipam-gc-nodes.timer, wanted: false, started: true}
  - {name: block-ipam-calico.service, wanted: "{{ block_ipam_ledger == 'calico' }}", started: false}
  - {name: block-ipam-calico.path, wanted: "{{ block_ipam_ledger == 'calico' }}", started: true}
  - name: block-ipam-routes.service
    wanted: "{{ block_ipam_ledger == 'kubernetes' and not block_ipam_agent | bool }}"
    started: true
  - name: block-ipam-masquerade.service
    wanted: "{{ block_ipam_masquerade | bool and not block_ipam_under_calico }}"
    started: true
block_ipam_units: "{{ block_ipam_all_units | selectattr('wanted') | list if block_ipam_state == 'present' else [] }}"
# Without the role's file of settings, the metrics units were installed by hand.
block_ipam_foreign_units: >-
  {{ [] if '/etc/default/block-ipam-metrics' in block_ipam_paths or block_ipam_state != 'present'
     else ['block-ipam-metrics.service', 'block-ipam-metrics.timer'] }}
block_ipam_surplus_units: >-
  {{ block_ipam_all_units | reject('in', block_ipam_units) | rejectattr('name', 'in', block_ipam_foreign_units)
     | selectattr('name', 'in', block_ipam_paths | map('basename') | list) | list }}

# The units' files in /etc/default. One without a value is removed.
block_ipam_settings:
  - path: /etc/default/block-ipam
    key: BLOCK_IPAM_AGENT_FLAGS
    value: >-
      {{ ((['--metrics-address=' ~ block_ipam_metrics_address] if block_ipam_metrics_address else [])
          + (['--masquerade'] if block_ipam_agent_masquerades else [])) | join(' ') }}
  - {path: /etc/default/block-ipam-metrics, key: TEXTFILE_DIRECTORY, value: "{{ block_ipam_metrics_dir }}"}
block_ipam_wanted_settings: "{{ block_ipam_settings | selectattr('value') | list if block_ipam_state == 'present' else [] }}"

block_ipam_paths: "{{ block_ipam_found.files | map(attribute='path') | list }}"
block_ipam_multus_files: "{{ block_ipam_paths | select('match', '/etc/cni/net.d/00-multus[.]conf(list)?$') | list }}"

# Once check-cluster.yml has run: the modes that this run's nodes and the first control plane node have.
block_ipam_modes_found: >-
  {{ ansible_play_batch | map('extract', hostvars) | selectattr('block_ipam_mode_found', 'defined')
     | map(attribute='block_ipam_mode_found') | flatten | unique }}
block_ipam_adopting: "{{ block_ipam_ledger == 'kubernetes' and 'host-local' in block_ipam_modes_found }}"

# Calico's, once calico-read.yml has run.
block_ipam_calico_network: "{{ block_ipam_calico_file.content | b64decode | from_json }}"
block_ipam_calico_template: "{{ (block_ipam_calico_config.stdout | from_json).data.cni_network_config | from_json }}"

# Once block_ipam_manifests is registered.
block_ipam_resources: >-
  {{ block_ipam_manifests.stdout | from_yaml_all | select
     | rejectattr('kind', 'in', [] if block_ipam_manage_crds | bool else ['CustomResourceDefinition']) | list }}
