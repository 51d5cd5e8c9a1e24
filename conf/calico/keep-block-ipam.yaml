# Deprecated: use conf/systemd/block-ipam-calico.path. docs/calico.md says how to move over.
# This has no effect from Calico v3.33 on, and the Tigera operator undoes it.
#
# Stops Calico's installer from replacing /opt/cni/bin/calico-ipam each time calico-node starts:
#   kubectl -n kube-system patch daemonset calico-node --patch-file keep-block-ipam.yaml
# From then on, a new node has no calico-ipam until block-ipam is installed under that name.
spec:
  template:
    spec:
      initContainers:
        - name: install-cni
          env:
            - name: SKIP_CNI_BINARIES
              value: calico-ipam
