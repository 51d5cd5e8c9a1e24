---
- name: Check that no pod needs block-ipam
  when: not block_ipam_force | bool and block_ipam_conflist in block_ipam_paths
  block:
    - name: List the leases
      ansible.builtin.command: "{{ block_ipam_executable }} show --leases --output json --config {{ block_ipam_conflist }}"
      register: block_ipam_shown
      check_mode: false
      changed_when: false

    - name: Check that there are none
      ansible.builtin.assert:
        that: block_ipam_held | length == 0
        fail_msg: >-
          Pods still hold {{ block_ipam_held | join(', ') }}, and could not be deleted without block-ipam.
          Drain the node and run "block-ipam gc", or set block_ipam_force.
        quiet: true
      vars:
        block_ipam_held: "{{ (block_ipam_shown.stdout | from_json).networks[0].leases | map(attribute='address') | list }}"

# When forced, the state stays: a later install then knows the running pods' addresses.
- name: Remove the network, Multus's copy of it, and its state
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: >-
    {{ [block_ipam_conflist] + block_ipam_multus_files
       + ([] if block_ipam_force | bool else [block_ipam_data_dir ~ '/' ~ block_ipam_network_name]) }}
