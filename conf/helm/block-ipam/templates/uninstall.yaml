{{- define "block-ipam.hookMetadata" -}}
metadata:
  name: block-ipam-uninstall
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.uninstall.enabled }}
{{- /* Helm creates hooks of one name in the order of their kinds, so the Job comes last. */}}
apiVersion: v1
kind: ServiceAccount
{{ include "block-ipam.hookMetadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "block-ipam.hookMetadata" . }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [block-ipam]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "block-ipam.hookMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: block-ipam-uninstall}
subjects:
  - {kind: ServiceAccount, name: block-ipam-uninstall, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
{{ include "block-ipam.hookMetadata" . }}
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: block-ipam-uninstall
      restartPolicy: Never
      # It may be removing the pod network.
      hostNetwork: true
      nodeSelector: {{ toJson .Values.gc.nodeSelector }}
      {{- /* Nodes without a network are not Ready. Tolerating all could put it on one that is down. */}}
      tolerations: {{ append (.Values.gc.tolerations | default list) (dict "key" "node.kubernetes.io/not-ready" "operator" "Exists") | toJson }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: uninstall
          {{- include "block-ipam.image" . | nindent 10 }}
          args:
            - uninstall
            - --daemonset={{ .Release.Namespace }}/block-ipam
            - --timeout={{ .Values.uninstall.timeout }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "block-ipam.apiClient" . | nindent 10 }}
{{- end }}
