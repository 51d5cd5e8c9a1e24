# Installs block-ipam on every node, and runs its agent there. See docs/reference/helm.md.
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
          "ipam": {
            "type": "block-ipam",
            "pools": ["10.244.0.0/16"],
            "routes": [{ "dst": "0.0.0.0/0" }],
            "nodeName": "__NODE_NAME__",
            "kubeconfig": "/etc/kubernetes/kubelet.conf",
            "dataDir": "/var/lib/cni/block-ipam"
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
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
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
      # --on-host enters the mount namespace of the node's first process.
      hostPID: true
      initContainers:
        - name: install
          image: &image localhost/block-ipam:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - install
            - --on-host
            - --plugin-dir=/opt/cni/bin
            - --network-dir=/etc/cni/net.d
            - --node-name=$(NODE_NAME)
            - --kubeconfig=/etc/kubernetes/kubelet.conf
            - --networks=/config
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true}
          resources: {requests: {cpu: 5m, memory: 32Mi}}
      containers:
        - name: agent
          image: *image
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --on-host
            - --plugin-dir=/opt/cni/bin
            - --config=/etc/cni/net.d
            - --data-dir=/var/lib/cni/block-ipam
            - --masquerade
            - --metrics-address=127.0.0.1:9177
          ports:
            - {name: metrics, containerPort: 9177}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /readyz}
            timeoutSeconds: 5
          securityContext: {privileged: true}
          resources: {requests: {cpu: 5m, memory: 32Mi}}
      volumes:
        - {name: config, configMap: {name: block-ipam}}
