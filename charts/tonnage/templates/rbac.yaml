{{- /* Each service's ServiceAccount, with its roles and their bindings. */}}
{{- $rules := .Files.Get "files/generated/rbac.yaml" | fromYaml }}
{{- $settings := include "tonnage.effectiveSettings" . | fromJson }}
{{- range $service := include "tonnage.services" . | splitList " " }}
{{- $name := printf "tonnage-%s" $service }}
{{- $grant := dict "root" $ "name" $name "subjects" (list (dict "kind" "ServiceAccount" "name" $name "namespace" $.Release.Namespace)) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tonnage.metadata" (list $ $name) | nindent 2 }}
{{- range $kind, $allRules := get $rules $service }}
{{- $selected := include "tonnage.select" (list $settings $allRules) | fromJsonArray }}
{{- include "tonnage.grant" (merge (dict "kind" $kind "rules" $selected) $grant) }}
{{- end }}
{{- if eq $service "scheduler" }}
{{- /* The kube-scheduler in its pod has the same account. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
{{- include "tonnage.grant" (merge (dict "kind" "ClusterRole" "name" (printf "tonnage-%s" .) "role" (printf "system:%s" .)) $grant) }}
{{- end }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $election := list (merge (dict "verbs" (list "create")) $leases) (merge (dict "verbs" (list "get" "update") "resourceNames" (list $name)) $leases) }}
{{- include "tonnage.grant" (merge (dict "kind" "Role" "name" "tonnage-kube-scheduler" "rules" $election) $grant) }}
{{- end }}
{{- end }}
