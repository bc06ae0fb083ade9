{{- /* The ValidatingAdmissionPolicies and their bindings. */}}
{{- $data := .Files.Get "files/generated/policies.yaml" | fromYaml }}
{{- $writers := list }}
{{- range $data.grantingServices }}
  {{- if has . (include "tonnage.services" $ | splitList " ") }}
    {{- $writers = append $writers (printf "system:serviceaccount:%s:tonnage-%s" $.Release.Namespace .) }}
  {{- end }}
{{- end }}
{{- range .Values.allocationPolicy.serviceAccounts }}
  {{- $writers = append $writers (printf "system:serviceaccount:%s" (replace "/" ":" .)) }}
{{- end }}
{{- $keys := (include "tonnage.devices" . | fromJson).annotations | sortAlpha }}
{{- $values := include "tonnage.namespaceSelectors" . | fromJson }}
{{- $_ := set $values "namespace" .Release.Namespace }}
{{- $_ := set $values "viewLease" (include "tonnage.effectiveSettings" . | fromJson).view.leaseName }}
{{- $_ := set $values "writers" (include "tonnage.cel" $writers | replace `"` "'") }}
{{- $_ := set $values "allocationKeys" (include "tonnage.cel" $keys | replace `"` "'") }}

{{- $enabled := dict "tonnage-allocations" .Values.allocationPolicy.enabled "tonnage-agent" .Values.agent.enabled "tonnage-view" (eq ((.Values.view).enabled | toString) "true") }}
{{- $objects := include "tonnage.select" (list (include "tonnage.effectiveSettings" . | fromJson) $data.objects) | fromJsonArray }}
{{- range include "tonnage.fill" (list $objects $values) | fromJsonArray }}
{{- if dig .metadata.name true $enabled }}
{{- $_ := set .metadata "labels" (include "tonnage.labels" $ | fromYaml) }}
{{- if eq (.spec.policyName | default "") "tonnage-allocations" }}
  {{- $_ := set .spec "validationActions" $.Values.allocationPolicy.actions }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
