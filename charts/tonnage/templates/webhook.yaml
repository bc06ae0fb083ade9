{{- /*
As JSON, the `mutating` and the `validating` webhook configuration. The renewer (credentials.yaml) later adds each
entry's caBundle, unless cert-manager does, and the path of a validating entry, which holds a token.
*/}}
{{- define "tonnage.webhooks" -}}
{{- $values := include "tonnage.namespaceSelectors" . | fromJson }}
{{- $_ := set $values "namespace" .Release.Namespace }}
{{- $_ := set $values "resourceNames" (include "tonnage.cel" (include "tonnage.devices" . | fromJson).resources) }}
{{- $settings := include "tonnage.effectiveSettings" . | fromJson }}
{{- $_ := set $values "schedulerNames" (include "tonnage.cel" (prepend $settings.admission.schedulerAliases $settings.scheduler.name)) }}
{{- include "tonnage.fill" (list (.Files.Get "files/generated/webhook.yaml" | fromYaml) $values) }}
{{- end }}

{{- $settings := include "tonnage.effectiveSettings" . | fromJson }}
{{- range include "tonnage.webhooks" . | fromJson }}
{{- $_ := set . "webhooks" (include "tonnage.select" (list $settings .webhooks) | fromJsonArray) }}
{{- $_ := set .metadata "labels" (include "tonnage.labels" $ | fromYaml) }}
{{- if $.Values.certificates.certManager.enabled }}
  {{- $_ := set .metadata.annotations "cert-manager.io/inject-ca-from" (printf "%s/tonnage-admission" $.Release.Namespace) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
