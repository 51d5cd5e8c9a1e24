---
# Runs in check mode too: only the new executable can say whether the settings work, and only on
# the node. All it writes is in the staging folder.
- name: Stage
  check_mode: false
  diff: false
  vars:
    block_ipam_archived: "{{ block_ipam_source | urlsplit('path') is search('[.](tgz|tar[.]gz)$') }}"
    block_ipam_fetched: "{{ block_ipam_staged }}{{ '.tgz' if block_ipam_archived else '' }}"
  block:
    # Not in /tmp, which may be mounted noexec.
    - name: Make a staging folder
      ansible.builtin.tempfile:
        path: /opt
        prefix: .block-ipam.
        state: directory
      register: block_ipam_stage
      changed_when: false

    - name: Copy block-ipam to the node
      ansible.builtin.copy:
        src: "{{ block_ipam_file }}"
        dest: "{{ block_ipam_fetched }}"
        mode: "0755"
      changed_when: false
      when: block_ipam_file is truthy

    - name: Download block-ipam
      ansible.builtin.get_url:
        url: "{{ block_ipam_url }}"
        checksum: "{{ block_ipam_digest }}"
        dest: "{{ block_ipam_fetched }}"
        mode: "0755"
      environment: "{{ block_ipam_proxy_env }}"
      changed_when: false
      when: block_ipam_url is truthy

    - name: Unpack the archive
      ansible.builtin.unarchive:
        src: "{{ block_ipam_fetched }}"
        dest: "{{ block_ipam_stage.path }}"
        remote_src: true
      changed_when: false
      when: block_ipam_archived

    - name: Try the executable
      ansible.builtin.command:
        argv: ["{{ block_ipam_staged }}", --version]
      register: block_ipam_version
      changed_when: false
      failed_when: false

    - name: Check that it runs
      ansible.builtin.assert:
        that: block_ipam_version.stdout | default('') is match('block-ipam ')
        fail_msg: >-
          {{ block_ipam_source | urlsplit('path') | basename }} is not a block-ipam that runs on this {{ block_ipam_arch }} node.
          For nodes of several architectures, use block_ipam_arch in its name.
        quiet: true

    # With an older one the services would keep failing, after a run that had reported success.
    - name: Check that it has the commands that the units use
      ansible.builtin.assert:
        that: block_ipam_version.stdout.split()[1] is version(block_ipam_least_version, '>=')
        fail_msg: >-
          {{ block_ipam_source | urlsplit('path') | basename }} is {{ block_ipam_version.stdout }}, and this role needs
          {{ block_ipam_least_version }} or later. Take the role and the executable from one release.
        quiet: true

    - name: Write the network for validation
      ansible.builtin.template:
        src: conflist.j2
        dest: "{{ block_ipam_staged_network }}"
        mode: "0600"
      changed_when: false
      when: block_ipam_has_network | default(true)

    - name: Validate the network
      ansible.builtin.command:
        argv: ["{{ block_ipam_staged }}", validate, --config, "{{ block_ipam_staged_network }}"]
      changed_when: false
      when: block_ipam_has_network | default(true)

    - name: Work out what fits
      ansible.builtin.command: >-
        {{ block_ipam_staged }} plan --output json --pool {{ block_ipam_cidrs | join(',') | quote }}
        --nodes {{ block_ipam_hosts | length }} --pods-per-node {{ block_ipam_pods_per_node | quote }}
        {% for family in block_ipam_families %}
        {% if block_ipam_mode == 'block' %}
        --block-size{{ family.flag }} {{ family.block_size | quote }}
        {% else %}
        --node-prefix{{ family.flag }} {{ family.node_prefix | quote }}
        {% endif %}
        {% endfor %}
      register: block_ipam_plan
      changed_when: false
      failed_when: not block_ipam_plan.stdout

    - name: Check that the pools have room for every node
      ansible.builtin.assert:
        that: block_ipam_verdict.fits
        fail_msg: >-
          {{ block_ipam_cidrs | join(',') }} has too little room for {{ block_ipam_hosts | length }} nodes
          with {{ block_ipam_pods_per_node }} pods each: {{ block_ipam_verdict.problems | join('; ') }}.
          If nodes run fewer pods, set block_ipam_pods_per_node.
        quiet: true
      vars:
        block_ipam_verdict: "{{ (block_ipam_plan.stdout | from_json)['block' if block_ipam_mode == 'block' else 'hostLocal'] }}"

    # A node that has block-ipam goes on as before: the plugin withholds those addresses.
    - name: Check that the pools overlap neither the Services nor the node
      ansible.builtin.assert:
        that: block_ipam_overlapped | length == 0
        fail_msg: >-
          The pool {{ item }} overlaps {{ block_ipam_overlapped | join(' and ') }}, which the Services or this node have.
          Choose another pool, or set exclude in block_ipam_options.
        quiet: true
      loop: "{{ block_ipam_cidrs }}"
      vars:
        block_ipam_overlapped: >-
          {{ (block_ipam_taken | select('ansible.utils.subnet_of', item) | list
              + block_ipam_taken | select('ansible.utils.supernet_of', item) | list) | unique }}
      when:
        - not block_ipam_under_calico and block_ipam_executable not in block_ipam_paths
        - "'exclude' not in block_ipam_options"
