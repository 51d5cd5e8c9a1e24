# Runs `block-ipam gc --nodes` every 15 minutes, with the executable of whichever node it lands on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: block-ipam-gc
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: block-ipam-gc
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [block-ipam.io]
    resources: [blockclaims]
    verbs: [list, update, delete]
  - apiGroups: [block-ipam.io]
    resources: [addressrequests]
    verbs: [list, delete]
  # To tell whether a sticky address's workload is gone.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: block-ipam-gc
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: block-ipam-gc
subjects:
  - kind: ServiceAccount
    name: block-ipam-gc
    namespace: kube-system
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: block-ipam-gc
  namespace: kube-system
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 600
      backoffLimit: 1
      template:
        spec:
          serviceAccountName: block-ipam-gc
          restartPolicy: Never
          # It must run when the pool is full.
          hostNetwork: true
          nodeSelector:
            kubernetes.io/os: linux
          tolerations:
            - key: node-role.kubernetes.io/control-plane
              effect: NoSchedule
          containers:
            - name: gc
              # Any image will do, since the executable is static.
              image: busybox:1.37
              command: [/host/block-ipam, gc, --nodes]
              securityContext:
                runAsNonRoot: true
                runAsUser: 65534
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - {name: executable, mountPath: /host/block-ipam, readOnly: true}
          volumes:
            - name: executable
              hostPath: {path: /opt/cni/bin/block-ipam, type: File}
