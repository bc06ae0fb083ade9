{{- /* tests/chart holds this equal to tonnage_cli.manifests.webhook, which gives the reasons. */}}

{{- /* (root): the metadata of either configuration. */}}
{{- define "tonnage.webhookMetadata" -}}
name: tonnage
labels:
  {{- include "tonnage.labels" . | nindent 2 }}
annotations:
  tonnage.io/namespace: {{ .Release.Namespace | quote }}
  admissions.enforcer/disabled: "true"
  {{- if .Values.certificates.certManager.enabled }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/tonnage-admission
  {{- end }}
{{- end }}

{{- /* (root, name, path, failure policy): what every entry has. */}}
{{- define "tonnage.webhookEntry" -}}
{{- $root := first . -}}
name: {{ index . 1 }}.tonnage.io
failurePolicy: {{ last . }}
timeoutSeconds: {{ eq (last .) "Fail" | ternary 10 3 }}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service: {name: tonnage-admission, namespace: {{ $root.Release.Namespace | quote }}, path: {{ index . 2 | quote }}, port: 443}
  {{- if not $root.Values.certificates.certManager.enabled }}
  caBundle: {{ b64enc $root.authority.Cert }}
  {{- end }}
{{- end }}

{{- $names := include "tonnage.cel" (include "tonnage.devices" . | fromJson).resources }}
{{- $side := "(has(c.resources.%[1]s) && c.resources.%[1]s.exists(name, name in %[2]s))" }}
{{- $container := printf "%s || %s" (printf $side "limits" $names) (printf $side "requests" $names) }}
{{- $field := "(has(object.spec.%[1]s) && object.spec.%[1]s.exists(c, has(c.resources) && (%[2]s)))" }}
{{- $asks := printf "%s || %s" (printf $field "initContainers" $container) (printf $field "containers" $container) }}
{{- $ours := printf `request.namespace == "%s" && object.metadata.?labels["hami.io/webhook"].orValue("") == "ignore"` .Release.Namespace }}
{{- $exempt := include "tonnage.namespaceSelector" (list . "exempt") }}
{{- $system := include "tonnage.namespaceSelector" (list . "system") }}
{{- include "tonnage.authority" . }}
{{- include "tonnage.tokens" . }}
{{- $secretPath := printf "/validate/%s" .tokens.admission }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "tonnage.webhookMetadata" . | nindent 2 }}
webhooks:
  - {{ include "tonnage.webhookEntry" (list . "devices" "/webhook" "Fail") | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    namespaceSelector: {{ $exempt }}
    matchConditions:
      - {name: asks-for-devices, expression: {{ toRawJson $asks }}}
  - {{ include "tonnage.webhookEntry" (list . "others" "/webhook" "Ignore") | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    namespaceSelector: {{ $system }}
    matchConditions:
      - {name: no-devices, expression: {{ printf "!(%s)" $asks | toRawJson }}}
      - {name: not-ours, expression: {{ printf "!(%s)" $ours | toRawJson }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "tonnage.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- if eq (dig "admission" "overQuota" "deny" .Values.settings) "deny" }}
  - {{ include "tonnage.webhookEntry" (list . "room" $secretPath "Ignore") | indent 4 | trim }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector: {{ $exempt }}
    matchConditions:
      - {name: asks-for-devices, expression: {{ toRawJson $asks }}}
  {{- end }}
  - {{ include "tonnage.webhookEntry" (list . "bindings" $secretPath "Ignore") | indent 4 | trim }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
    namespaceSelector: {{ $system }}
    matchConditions:
      - {name: not-granted, expression: '!object.metadata.?annotations["hami.io/vgpu-node"].hasValue()'}
  - {{ include "tonnage.webhookEntry" (list . "quotas" $secretPath "Ignore") | indent 4 | trim }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourcequotas]}
    matchConditions: []
