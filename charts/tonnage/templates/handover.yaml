{{- /*
A hook that prepares an installation for this manifest: it keeps the Secrets that an older chart rendered, and gives
new webhook entries their CA beforehand. tonnage_credentials/handover.py says how. Helm leaves it out when the
cluster's webhook has no other entries than ours. `helm template` cannot tell, so Argo CD runs it before each sync.
*/}}
{{- $entries := list }}
{{- range (include "tonnage.webhooks" . | fromJson).mutating.webhooks }}{{ $entries = append $entries .name }}{{ end }}
{{- $installed := list }}
{{- range (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "tonnage").webhooks }}
  {{- $installed = append $installed .name }}
{{- end }}
{{- if ne (sortAlpha $entries | join " ") (sortAlpha $installed | join " ") }}

{{- $name := "tonnage-handover" }}
{{- $arguments := list }}
{{- range $entries }}{{ $arguments = append $arguments (printf "--entry=%s" .) }}{{ end }}
{{- /* The chart's priority classes do not exist yet, and a pod that requests nothing needs none to fit. */}}
{{- $pod := omit (include "tonnage.credentialsPod" (list . $name) | fromYaml) "priorityClassName" }}
{{- $_ := set $pod "containers" (list (include "tonnage.credentialsContainer" (list . (append $arguments "hand-over")) | fromYaml)) }}
{{- $_ := set $pod "restartPolicy" "Never" }}
{{- /* A service mesh's sidecar would keep the Job from ending. */}}
{{- $labels := set (include "tonnage.podLabels" (list . "handover") | fromYaml) "sidecar.istio.io/inject" "false" }}
{{- $annotations := merge (dict "linkerd.io/inject" "disabled") ((.Values.credentials).podAnnotations | default dict) }}
{{- $template := dict "metadata" (dict "labels" $labels "annotations" $annotations) "spec" $pod }}
{{- $job := dict "template" $template "backoffLimit" 3 "ttlSecondsAfterFinished" 600 }}

{{- $rbac := "rbac.authorization.k8s.io" }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
{{- $webhook := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations") "resourceNames" (list "tonnage") "verbs" (list "get" "patch") }}
{{- $rules := dict "ClusterRole" (list $webhook) "Role" (include "tonnage.credentialsRules" (list . (list "get" "patch")) | fromYamlArray) }}
{{- $objects := list (dict "apiVersion" "v1" "kind" "ServiceAccount") }}
{{- range $kind, $roleRules := $rules }}
  {{- $role := dict "apiGroup" $rbac "kind" $kind "name" $name }}
  {{- $objects = append $objects (dict "apiVersion" (printf "%s/v1" $rbac) "kind" $kind "rules" $roleRules) }}
  {{- $objects = append $objects (dict "apiVersion" (printf "%s/v1" $rbac) "kind" (printf "%sBinding" $kind) "roleRef" $role "subjects" $subjects) }}
{{- end }}

{{- range $weight, $object := append $objects (dict "apiVersion" "batch/v1" "kind" "Job" "spec" $job) }}
{{- $metadata := include "tonnage.metadata" (list $ $name) | fromYaml }}
{{- if hasPrefix "Cluster" .kind }}{{ $_ := unset $metadata "namespace" }}{{ end }}
{{- /* `kubectl apply` takes a hook for an ordinary object, and a Job cannot be changed, so another Job gets another name. */}}
{{- if eq .kind "Job" }}{{ $_ := set $metadata "name" (printf "%s-%s" $name (toJson $job | sha256sum | trunc 8)) }}{{ end }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-weight" (toString $weight) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
{{ toYaml (set $object "metadata" (set $metadata "annotations" $hook)) }}
{{- end }}
{{- end }}
