---
- name: Apply the CRD, RBAC and admission policy
  run_once: true # noqa: run-once[task]
  vars:
    block_ipam_input: "{{ {'apiVersion': 'v1', 'kind': 'List', 'items': block_ipam_resources} | to_json }}"
    block_ipam_flags: --server-side --force-conflicts --field-manager block-ipam --filename -
  block:
    - name: Print the manifests
      ansible.builtin.command: "{{ block_ipam_staged }} manifests"
      register: block_ipam_manifests
      check_mode: false
      changed_when: false

    - name: Compare them with the cluster's
      ansible.builtin.command:
        cmd: "{{ block_ipam_kubectl }} diff {{ block_ipam_flags }}"
        stdin: "{{ block_ipam_input }}"
      delegate_to: "{{ block_ipam_control_plane }}"
      register: block_ipam_difference
      check_mode: false
      changed_when: ansible_check_mode and block_ipam_difference.rc == 1
      failed_when: block_ipam_difference.rc not in [0, 1]

    - name: Apply them
      ansible.builtin.command:
        cmd: "{{ block_ipam_kubectl }} apply {{ block_ipam_flags }}"
        stdin: "{{ block_ipam_input }}"
      delegate_to: "{{ block_ipam_control_plane }}"
      changed_when: true
      when: block_ipam_difference.rc == 1
