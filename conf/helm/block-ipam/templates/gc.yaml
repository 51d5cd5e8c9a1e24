{{- if and .Values.gc.enabled (ne .Values.setup "host-local") }}
{{- $gc := .Values.gc }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: block-ipam-gc
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: block-ipam-gc
rules:
  {{- if include "block-ipam.hasBlockClaims" . }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [block-ipam.io]
    resources: [blockclaims]
    verbs: [list, update, delete]
  - apiGroups: [block-ipam.io]
    resources: [addressrequests]
    verbs: [list, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances]
    verbs: [get]
  {{- else }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [blockaffinities, ipamblocks, ipamhandles]
    verbs: [get, list, update, delete]
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [clusterinformations, ipamconfigs, ipamconfigurations, ippools]
    verbs: [get, list]
  {{- end }}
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
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: block-ipam-gc
  namespace: {{ quote .Release.Namespace }}
spec:
  schedule: {{ quote $gc.schedule }}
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
          nodeSelector: {{ toJson $gc.nodeSelector }}
          tolerations: {{ toJson $gc.tolerations }}
          {{- with .Values.imagePullSecrets }}
          imagePullSecrets: {{ toJson . }}
          {{- end }}
          containers:
            - name: gc
              {{- include "block-ipam.apiClient" . | nindent 14 }}
              {{- with $gc.resources }}
              resources: {{ toJson . }}
              {{- end }}
              {{- if not $gc.image }}
              {{- include "block-ipam.image" . | nindent 14 }}
              args: [gc, --nodes]
              {{- else }}
              image: {{ quote $gc.image }}
              command: [/host/block-ipam, gc, --nodes]
              volumeMounts:
                - {name: executable, mountPath: /host/block-ipam, readOnly: true}
          volumes:
            - name: executable
              hostPath: {path: {{ print .Values.paths.plugins "/block-ipam" | clean | quote }}, type: File}
              {{- end }}
{{- end }}
