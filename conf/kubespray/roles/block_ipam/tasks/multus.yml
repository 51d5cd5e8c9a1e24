---
# Thin Multus copies the primary network into its own file once, when its pod starts. With no such
# file yet, the pod reads the network as it is now. Thick Multus keeps no copy.
- name: Read the network
  ansible.builtin.slurp:
    src: "{{ block_ipam_conflist }}"
  register: block_ipam_primary
  when: not ansible_check_mode

- name: Look for Multus's file again, since Kubespray may just have started it
  ansible.builtin.import_tasks: survey.yml

- name: Renew Multus's copy of the network
  when: block_ipam_multus_files | length > 0 and not ansible_check_mode
  vars:
    block_ipam_multus: "{{ block_ipam_multus_file.content | b64decode | from_json }}"
    block_ipam_copies: "{{ (block_ipam_multus.plugins[0] | default(block_ipam_multus)).delegates | default([]) }}"
    block_ipam_stale: >-
      {{ block_ipam_copies | length > 0 and block_ipam_copies[0].plugins | default([])
         != (block_ipam_primary.content | b64decode | from_json).plugins }}
  block:
    - name: Read Multus's file
      ansible.builtin.slurp:
        src: "{{ block_ipam_multus_files | min }}"
      register: block_ipam_multus_file

    - name: Restart the node's Multus pod, if its copy differs
      ansible.builtin.command: >-
        {{ block_ipam_kubectl }} delete pods --namespace kube-system --selector app=multus
        --field-selector {{ ('spec.nodeName=' ~ block_ipam_node) | quote }}
      delegate_to: "{{ block_ipam_control_plane }}"
      register: block_ipam_restarted
      changed_when: true
      failed_when: "'deleted' not in block_ipam_restarted.stdout"
      when: block_ipam_stale

    - name: Wait for the new copy
      ansible.builtin.slurp:
        src: "{{ block_ipam_multus_files | min }}"
      register: block_ipam_multus_file
      until: block_ipam_multus_file is succeeded and not block_ipam_stale
      retries: 60
      delay: 3
      when: block_ipam_restarted is not skipped
