{{/*
A Helm hook: a Job that runs a task of services/tonnage_credentials, with its account and roles. It takes a dict: `root`,
`component`, `when` (Helm's name for the moment), `arguments`, and `rules` by the kind of role.
*/}}
{{- define "tonnage.hook" -}}
{{- $root := .root }}
{{- $name := printf "tonnage-%s" .component }}
{{- /* The chart's priority classes may not exist, and a pod that requests nothing needs none to fit. */}}
{{- $pod := omit (include "tonnage.credentialsPod" (list $root $name) | fromYaml) "priorityClassName" }}
{{- $_ := set $pod "containers" (list (include "tonnage.credentialsContainer" (list $root .arguments) | fromYaml)) }}
{{- $_ := set $pod "restartPolicy" "Never" }}
{{- /* A service mesh's sidecar would keep the Job from ending. */}}
{{- $labels := set (include "tonnage.podLabels" (list $root .component) | fromYaml) "sidecar.istio.io/inject" "false" }}
{{- $annotations := merge (dict "linkerd.io/inject" "disabled") (($root.Values.credentials).podAnnotations | default dict) }}
{{- $template := dict "metadata" (dict "labels" $labels "annotations" $annotations) "spec" $pod }}
{{- $job := dict "template" $template "backoffLimit" 3 "ttlSecondsAfterFinished" 600 }}

{{- $rbac := "rbac.authorization.k8s.io" }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" $root.Release.Namespace) }}
{{- $objects := list (dict "apiVersion" "v1" "kind" "ServiceAccount") }}
{{- range $kind, $roleRules := .rules }}
  {{- $role := dict "apiGroup" $rbac "kind" $kind "name" $name }}
  {{- $objects = append $objects (dict "apiVersion" (printf "%s/v1" $rbac) "kind" $kind "rules" $roleRules) }}
  {{- $objects = append $objects (dict "apiVersion" (printf "%s/v1" $rbac) "kind" (printf "%sBinding" $kind) "roleRef" $role "subjects" $subjects) }}
{{- end }}

{{- range $weight, $object := append $objects (dict "apiVersion" "batch/v1" "kind" "Job" "spec" $job) }}
{{- $metadata := include "tonnage.metadata" (list $root $name) | fromYaml }}
{{- if hasPrefix "Cluster" .kind }}{{ $_ := unset $metadata "namespace" }}{{ end }}
{{- /* `kubectl apply` takes a hook for an ordinary object, and a Job cannot be changed, so another Job gets another name. */}}
{{- if eq .kind "Job" }}{{ $_ := set $metadata "name" (printf "%s-%s" $name (toJson $job | sha256sum | trunc 8)) }}{{ end }}
{{- $hook := dict "helm.sh/hook" $.when "helm.sh/hook-weight" (toString $weight) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
{{ toYaml (set $object "metadata" (set $metadata "annotations" $hook)) }}
{{- end }}
{{- end }}
