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
  {{- $isController := eq $container.name "controller" }}
  {{- if and $isController (eq $values.admitter "embedded") }}
    {{- $_ := set $container "command" (append $container.command "--admitter=embedded") }}
  {{- end }}
  {{- if and $isController $values.admissionCheckOnly }}
    {{- $_ := set $container "command" (append $container.command "--admission-check-only") }}
  {{- end }}
  {{- if and $isController $values.featureGroups }}
    {{- $_ := set $container "command" (append $container.command "--mirror-specs") }}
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
  {{- with $values.extraVolumes }}{{ $_ := set $pod "volumes" (concat ($pod.volumes | default list) .) }}{{ end }}
  {{- with $values.extraVolumeMounts }}{{ $_ := set $container "volumeMounts" . }}{{ end }}
{{- end }}

{{- define "tollgate.scheduler" }}
  {{- $root := first . }}{{ $object := last . }}
  {{- /* A managed cluster adds to its version, as in v1.31.2-gke.1, and no such image exists. */}}
  {{- $version := regexFind "^v[0-9.]+" $root.Capabilities.KubeVersion.Version }}
  {{- $_ := merge $object.metadata (dict "labels" (dict "app.kubernetes.io/name" "tollgate-scheduler")) }}
  {{- if eq $object.kind "Deployment" }}
    {{- $image := print $root.Values.scheduler.repository ":" $version }}
    {{- $_ := set (last $object.spec.template.spec.containers) "image" $image }}
  {{- else if eq $object.kind "ConfigMap" }}
    {{- $text := get $object.data "scheduler.yaml" | replace "tollgate-system" $root.Release.Namespace }}
    {{- if semverCompare "<1.25" $version }}{{ $text = replace "k8s.io/v1" "k8s.io/v1beta3" $text }}{{ end }}
    {{- $_ := set $object.data "scheduler.yaml" $text }}
  {{- end }}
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

{{- define "tollgate.gatePolicy" }}
  {{- $root := first . }}{{ $object := last . }}
  {{- if $root.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
    {{- $_ := set $object "apiVersion" "admissionregistration.k8s.io/v1" }}
  {{- end }}
  {{- with dig "matchConstraints" "namespaceSelector" "matchExpressions" list $object.spec }}
    {{- $_ := set (first .) "values" (list "kube-system" "kueue-system" $root.Release.Namespace | uniq) }}
  {{- end }}
{{- end }}
