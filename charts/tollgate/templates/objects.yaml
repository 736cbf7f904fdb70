{{- /* files/ links to config/, so each object is written once. The values are applied here. */}}
{{- $files := list "base/rbac.yaml" "base/viewer-role.yaml" "base/deployment.yaml" "base/disruption-budget.yaml" "base/metrics-service.yaml" }}
{{- if .Values.createNamespace }}{{ $files = prepend $files "base/namespace.yaml" }}{{ end }}
{{- if .Values.pullSecrets }}{{ $files = append $files "pull-secrets.yaml" }}{{ end }}
{{- if .Values.bypassPolicy.enabled }}{{ $files = append $files "policy.yaml" }}{{ end }}
{{- if .Values.gatePolicy }}{{ $files = append $files "gate-policy.yaml" }}{{ end }}
{{- if .Values.featureGroups }}{{ $files = append $files "feature-groups.yaml" }}{{ end }}
{{- if .Values.scheduler.enabled }}
  {{- $files = concat $files (list "scheduler/rbac.yaml" "scheduler/configuration.yaml" "scheduler/deployment.yaml") }}
{{- end }}
{{- $forPods := or (eq .Values.admitter "embedded") .Values.bypassPolicy.enabled .Values.gatePolicy .Values.featureGroups .Values.scheduler.enabled }}
{{- if and .Values.admissionCheckOnly $forPods }}
  {{- fail "admissionCheckOnly queues no pods, so it cannot go with admitter=embedded, bypassPolicy, gatePolicy, featureGroups or scheduler" }}
{{- end }}

{{- range $file := $files }}
{{- range splitList "\n---\n" ($.Files.Get (print "files/" $file) | required (print "the chart lacks files/" $file)) }}
{{- $object := fromYaml . }}
{{- if hasPrefix "scheduler/" $file }}{{ include "tollgate.scheduler" (list $ $object) }}{{ end }}
{{- include "tollgate.place" (list $ $object) }}
{{- if hasPrefix "MutatingAdmissionPolicy" $object.kind }}
  {{- include "tollgate.gatePolicy" (list $ $object) }}
{{- else if eq $object.kind "Deployment" }}
  {{- include "tollgate.deployment" (list $ $object.spec) }}
{{- else if eq $object.kind "ValidatingAdmissionPolicy" }}
  {{- include "tollgate.policy" (list $ $object.spec) }}
{{- else if eq $object.kind "ValidatingAdmissionPolicyBinding" }}
  {{- $_ := set $object.spec "validationActions" $.Values.bypassPolicy.validationActions }}
  {{- $byName := first $object.spec.matchResources.namespaceSelector.matchExpressions }}
  {{- $_ := set $byName "values" (list "kube-system" $.Release.Namespace | uniq) }}
{{- else if and $object.rules (eq $object.metadata.name "tollgate") $.Values.admissionCheckOnly }}
  {{- range splitList "\n---\n" ($.Files.Get "files/admission-check-rbac.yaml") }}
    {{- $role := fromYaml . }}
    {{- if eq $role.kind $object.kind }}{{ $_ := set $object "rules" $role.rules }}{{ end }}
  {{- end }}
{{- else if and (eq $object.kind "ClusterRole") (eq $object.metadata.name "tollgate") (eq $.Values.admitter "embedded") }}
  {{- range $.Files.Get "files/embedded-rbac.yaml" | fromYamlArray }}
    {{- $_ := set $object "rules" (append $object.rules .value) }}
  {{- end }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
