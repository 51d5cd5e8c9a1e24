# Installs block-ipam on every node, and runs its agent there. See docs/install.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: block-ipam
  namespace: kube-system
data:
  10-block-ipam.conflist: |
    {
      "cniVersion": "1.0.0",
      "name": "k8s-pod-network",
      "plugins": [
        {
          "type": "ptp",
          "ipMasq": true,
          "ipam": {
            "type": "block-ipam",
            "pools": "10.244.0.0/16",
            "routes": [{ "dst": "0.0.0.0/0" }],
            "nodeName": "__NODE_NAME__",
            "kubeconfig": "/etc/kubernetes/kubelet.conf"
          }
        },
        { "type": "portmap", "capabilities": { "portMappings": true } }
      ]
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: block-ipam
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: block-ipam}
  template:
    metadata:
      labels: {app.kubernetes.io/name: block-ipam}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      hostNetwork: true
      hostPID: true
      initContainers:
        - name: install
          image: &image localhost/block-ipam:latest
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: plugins, mountPath: /host/opt/cni/bin}
            - {name: networks, mountPath: /host/etc/cni/net.d}
      # It enters the node's mount namespace, where the kubelet's credential and the state are.
      containers:
        - name: agent
          image: *image
          imagePullPolicy: IfNotPresent
          command: [nsenter, -t, "1", -m, --, /opt/cni/bin/block-ipam, agent]
          securityContext: {privileged: true}
          resources: {requests: {cpu: 5m, memory: 32Mi}}
      volumes:
        - {name: config, configMap: {name: block-ipam}}
        - {name: plugins, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
        - {name: networks, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
