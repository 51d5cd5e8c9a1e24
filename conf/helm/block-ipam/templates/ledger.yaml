{{- if include "block-ipam.hasBlockClaims" . }}
{{- if .Values.crds.manage }}
{{- /* Deleting a CRD would delete every claim with it. */}}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- range .Files.Get "files/crd.yaml" | splitList "\n---\n" }}
---
{{ merge (fromYaml .) $keep | toYaml }}
{{- end }}
{{- end }}
---
{{ .Files.Get "files/policy.yaml" }}
---
{{ .Files.Get "files/rbac.yaml" }}
{{- end }}
