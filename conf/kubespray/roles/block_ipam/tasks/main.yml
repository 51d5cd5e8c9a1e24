---
- name: Refuse settings that cannot work
  ansible.builtin.import_tasks: check-settings.yml

- name: See what the node has
  ansible.builtin.find:
    paths: [/opt/cni/bin, /etc/cni/net.d, /etc/systemd/system]
    file_type: any
  register: block_ipam_found

- name: Install
  when: block_ipam_state == 'present'
  block:
    - name: Refuse a cluster that cannot work
      ansible.builtin.import_tasks: check-cluster.yml

    - name: Try the new executable and configuration
      ansible.builtin.import_tasks: stage.yml

    # Nothing above has changed anything.

    - name: Apply the ledger's resources
      ansible.builtin.include_tasks: manifests.yml
      when: block_ipam_ledger == 'kubernetes'

    - name: Install on the node
      ansible.builtin.import_tasks: install.yml

    - name: Change the network that Calico's installer writes
      ansible.builtin.include_tasks: calico-network.yml
      when: block_ipam_under_calico

    # Not before every node has the units: one without them would lose its link for good.
    - name: Let Calico's installer write calico-ipam
      ansible.builtin.include_tasks: calico-installer.yml
      when: block_ipam_ledger == 'calico' and block_ipam_whole_cluster

    - name: Take calico-ipam's place
      ansible.builtin.include_tasks: calico-link.yml
      when: block_ipam_ledger == 'calico'
  always:
    - name: Remove the staging folder
      ansible.builtin.file:
        path: "{{ block_ipam_stage.path }}"
        state: absent
      check_mode: false
      changed_when: false
      when: block_ipam_stage.path is defined

- name: Uninstall
  ansible.builtin.include_tasks: uninstall.yml
  when: block_ipam_state == 'absent'
