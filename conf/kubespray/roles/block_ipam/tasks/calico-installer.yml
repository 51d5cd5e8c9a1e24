---
# Release 0.1.0 put calico-ipam in SKIP_CNI_BINARIES, which leaves a new node without one.
# Kubespray's "kubectl apply" keeps a variable that it never set.
- name: Take calico-ipam out of what calico-node's installer skips
  when: "'calico-ipam' in block_ipam_calico_skips"
  delegate_to: "{{ block_ipam_control_plane }}"
  run_once: true # noqa: run-once[task]
  vars:
    block_ipam_skips: "{{ block_ipam_calico_skips | reject('eq', 'calico-ipam') | list }}"
  block:
    - name: Change SKIP_CNI_BINARIES
      ansible.builtin.command:
        cmd: >-
          {{ block_ipam_kubectl }} --namespace kube-system patch daemonset calico-node --patch-file /dev/stdin
          {{ '--dry-run=server' if ansible_check_mode else '' }}
        stdin: "{{ {'spec': {'template': {'spec': {'initContainers': [block_ipam_container]}}}} | to_json }}"
      vars:
        block_ipam_container:
          name: install-cni
          env:
            - >-
              {{ {'name': 'SKIP_CNI_BINARIES'}
                 | combine({'value': block_ipam_skips | join(',')} if block_ipam_skips else {'$patch': 'delete'}) }}
      check_mode: false
      changed_when: true

    - name: Wait until calico-node has restarted
      ansible.builtin.command: >-
        {{ block_ipam_kubectl }} --namespace kube-system rollout status daemonset calico-node
        --timeout {{ 300 + 60 * block_ipam_hosts | length }}s
      changed_when: false
