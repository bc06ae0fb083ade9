{{- /*
A hook that lifts the queues' scheduling gate from every pod. It runs after the deletion, since until then admission
gates new pods. It stays once queues are turned off, because a pod keeps the gate for as long as it has another.
*/}}
{{- if or (.Values.queues).enabled (.Capabilities.APIVersions.Has "tonnage.io/v1/Queue") }}
{{- $rules := list
  (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list" "patch"))
  (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations") "resourceNames" (list "tonnage") "verbs" (list "get"))
}}
{{- include "tonnage.hook" (dict "root" . "component" "uninstall" "when" "post-delete" "arguments" (list "lift-gates") "rules" (dict "ClusterRole" $rules)) }}
{{- end }}
