{{- /* The Role that tonnage_accounting.failover needs, to replace Tonnage's own pods after a lost node or a drain. */}}
{{- if (include "tonnage.settings" . | fromYaml).accounting.failover }}
{{- $pods := dict "apiGroups" (list "") }}
{{- $rules := list (merge (dict "resources" (list "pods/eviction") "verbs" (list "create")) $pods) }}
{{- if not .Values.nats.external.url }}
{{- $rules = append $rules (merge (dict "resources" (list "pods") "resourceNames" (list "tonnage-nats-0") "verbs" (list "delete")) $pods) }}
{{- end }}
{{- $account := dict "kind" "ServiceAccount" "name" "tonnage-accounting" "namespace" .Release.Namespace }}
{{- include "tonnage.grant" (dict "root" . "kind" "Role" "name" "tonnage-failover" "rules" $rules "subjects" (list $account)) }}
{{- end }}
