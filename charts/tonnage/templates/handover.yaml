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

{{- $arguments := list }}
{{- range $entries }}{{ $arguments = append $arguments (printf "--entry=%s" .) }}{{ end }}
{{- $webhook := dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations") "resourceNames" (list "tonnage") "verbs" (list "get" "patch") }}
{{- $rules := dict "ClusterRole" (list $webhook) "Role" (include "tonnage.credentialsRules" (list . (list "get" "patch")) | fromYamlArray) }}
{{- include "tonnage.hook" (dict "root" . "component" "handover" "when" "pre-upgrade" "arguments" (append $arguments "hand-over") "rules" $rules) }}
{{- end }}
