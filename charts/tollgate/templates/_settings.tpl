{{- /* Each takes the chart's root and a part of an object, and changes that part in place. */}}

{{- define "tollgate.place" }}
  {{- $namespace := (first .).Release.Namespace }}{{ $object := last . }}
  {{- $_ := merge $object.metadata (dict "labels" (dict "app.kubernetes.io/name" "tollgate")) }}
  {{- if eq $object.kind "Namespace" }}
    {{- $_ := set $object.metadata "name" $namespace }}
  {{- else if not (regexMatch "^(Cluster|Mutating|Validating)" $object.kind) }}
    {{- $_ := set $object.metadata "namespace" $namespace }}
  {{- end }}
  {{- range $object.subjects }}{{ $_ := set . "namespace" $namespace }}{{ end }}
{{- end }}

{{- define "tollgate.deployment" }}
  {{- $values := (first .).Values }}{{ $spec := last . }}
  {{- $pod := $spec.template.spec }}{{ $container := first $pod.containers }}
  {{- $args := list (print "--log-level=" $values.logLevel) }}
  {{- if ne $values.admissionTaintKey "kueue.x-k8s.io/kueue-admission" }}
    {{- $args = append $args (print "--admission-taint-key=" $values.admissionTaintKey) }}
  {{- end }}
  {{- if eq $values.admitter "embedded" }}
    {{- $_ := set $container "command" (append $container.command "--admitter=embedded") }}
  {{- end }}
  {{- $_ := set $spec "replicas" $values.replicas }}
  {{- $_ := set $container "args" (concat $args $values.extraArgs) }}
  {{- $_ := set $container "env" (concat $container.env $values.extraEnv) }}
  {{- range list "image" "imagePullPolicy" "resources" }}
    {{- $_ := set $container . (index $values .) }}
  {{- end }}
  {{- range $key := list "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
    {{- with index $values $key }}{{ $_ := set $pod $key . }}{{ end }}
  {{- end }}
  {{- with $values.extraVolumes }}{{ $_ := set $pod "volumes" . }}{{ end }}
  {{- with $values.extraVolumeMounts }}{{ $_ := set $container "volumeMounts" . }}{{ end }}
{{- end }}

{{- define "tollgate.policy" }}
  {{- $root := first . }}
  {{- $settings := dict
        "taintKey" $root.Values.admissionTaintKey
        "tollgate" (printf "system:serviceaccount:%s:tollgate" $root.Release.Namespace)
        "trustedUsers" $root.Values.bypassPolicy.trustedUsers }}
  {{- range (last .).variables }}
    {{- if hasKey $settings .name }}{{ $_ := set . "expression" (get $settings .name | toJson) }}{{ end }}
  {{- end }}
{{- end }}
