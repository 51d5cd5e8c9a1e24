---
# block-ipam is the pod network. With "calico", it takes calico-ipam's place.
kube_network_plugin: custom_cni

# On the machine that runs Ansible.
block_ipam_file: /srv/releases/block-ipam-linux-{{ block_ipam_arch }}-v0.3.0.tgz

# Nodes take blocks of this size from the subnet, as they need them.
kube_pods_subnet: 10.233.64.0/18
calico_pool_blocksize: 26
