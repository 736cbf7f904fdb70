{{- if eq .Values.admitter "embedded" }}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
{{- $crd := fromYaml . }}
{{- if $crd.kind }}
{{- /* Deleting these would delete every queue and Workload, and perhaps Kueue's by then. */}}
{{- $_ := merge $crd.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- else }}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "workloads.kueue.x-k8s.io" }}
{{- if dig "metadata" "labels" "tollgate.dev/embedded" "" $crd }}
{{- fail "this cluster has the embedded admitter's CRDs, so nothing would admit pods: pass --set admitter=embedded, or see docs/embedded.md for moving to Kueue" }}
{{- end }}
{{- end }}
