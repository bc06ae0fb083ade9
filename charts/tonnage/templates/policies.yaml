{{- /* Fills in the blanks of files/policies.yaml, as tonnage_cli.manifests.policies does for the local stack. */}}
{{- $account := printf "system:serviceaccount:%s:tonnage-%%s" .Release.Namespace }}
{{- $writers := list }}
{{- range without (include "tonnage.services" . | splitList " ") "admission" "topology" }}
  {{- $writers = append $writers (printf $account .) }}
{{- end }}
{{- range .Values.allocationPolicy.serviceAccounts }}
  {{- $writers = append $writers (printf "system:serviceaccount:%s" (replace "/" ":" .)) }}
{{- end }}
{{- $keys := (include "tonnage.devices" . | fromJson).annotations | sortAlpha }}
{{- $blanks := dict "$WRITERS" $writers "$ALLOCATION_KEYS" $keys "$AGENTS" (list (printf $account "agent")) "$UNBOUND_AGENTS" list }}

{{- $bindings := dict }}
{{- $system := include "tonnage.namespaceSelector" (list . "system") | fromJson }}
{{- $_ := set $bindings "tonnage-cdi" (dict "validationActions" (list "Deny") "matchResources" (dict "namespaceSelector" $system)) }}
{{- $elsewhere := dict "matchExpressions" (list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list .Release.Namespace))) }}
{{- $_ := set $bindings "tonnage-priority" (dict "validationActions" (list "Deny") "matchResources" (dict "namespaceSelector" $elsewhere)) }}
{{- if .Values.allocationPolicy.enabled }}
  {{- $_ := set $bindings "tonnage-allocations" (dict "validationActions" .Values.allocationPolicy.actions) }}
{{- end }}
{{- if .Values.agent.enabled }}
  {{- $_ := set $bindings "tonnage-agent" (dict "validationActions" (list "Deny")) }}
{{- end }}

{{- $specs := .Files.Get "files/policies.yaml" | fromYaml }}
{{- range $name, $binding := $bindings }}
{{- $spec := get $specs $name | toJson }}
{{- range $blank, $values := $blanks }}
  {{- $spec = replace $blank (include "tonnage.cel" $values | replace `"` "'") $spec }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "tonnage.labels" $ | nindent 4 }}
spec: {{ $spec }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tonnage.labels" $ | nindent 4 }}
spec: {{ set $binding "policyName" $name | toJson }}
{{- end }}
