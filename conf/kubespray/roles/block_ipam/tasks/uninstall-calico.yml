---
- name: Read Calico's network
  ansible.builtin.import_tasks: calico-read.yml

- name: Hand back to calico-ipam
  when: block_ipam_ledger == 'calico'
  block:
    - name: Stop restoring the link
      ansible.builtin.systemd_service:
        name: block-ipam-calico.path
        state: stopped
        enabled: false
      when: "'/etc/systemd/system/block-ipam-calico.path' in block_ipam_paths"

    # Calico's two plugins are one executable, which acts by its name.
    - name: Put calico-ipam back
      ansible.builtin.copy:
        src: /opt/cni/bin/calico
        remote_src: true
        dest: /opt/cni/bin/calico-ipam
        follow: false
        mode: "0755"

    - name: Record the leases in Calico's blocks, and free the other addresses
      ansible.builtin.command: "{{ block_ipam_executable }} hand-back --config {{ block_ipam_conflist }}"
      changed_when: true

# host-local finds every lease in its own folder.
- name: Change the network back
  ansible.builtin.import_tasks: calico-network.yml

- name: Make Multus use it
  ansible.builtin.include_tasks: multus.yml
  when: block_ipam_multus_files | length > 0

- name: Remove the state
  ansible.builtin.file:
    path: "{{ block_ipam_data_dir }}/{{ block_ipam_calico_network.name }}"
    state: absent
