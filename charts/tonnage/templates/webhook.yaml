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

{{- /*
(root, name, path, failure policy, and perhaps seconds): what every entry has. The renewer (credentials.yaml) fills in its caBundle, unless
cert-manager does, and the path of a validating entry, which holds a token.
*/}}
{{- define "tonnage.webhookEntry" -}}
{{- $root := first . -}}
name: {{ index . 1 }}.tonnage.io
failurePolicy: {{ index . 3 }}
timeoutSeconds: {{ index (append . 3) 4 }}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: tonnage-admission
    namespace: {{ $root.Release.Namespace | quote }}
    port: 443
    {{- with index . 2 }}
    path: {{ . }}
    {{- end }}
{{- end }}

{{- /* (root): CEL that says whether a pod names a device resource. */}}
{{- define "tonnage.asksForDevices" -}}
{{- $names := include "tonnage.cel" (include "tonnage.devices" . | fromJson).resources }}
{{- $side := "(has(c.resources.%[1]s) && c.resources.%[1]s.exists(name, name in %[2]s))" }}
{{- $container := printf "%s || %s" (printf $side "limits" $names) (printf $side "requests" $names) }}
{{- $field := "(has(object.spec.%[1]s) && object.spec.%[1]s.exists(c, has(c.resources) && (%[2]s)))" }}
{{- printf "%s || %s" (printf $field "initContainers" $container) (printf $field "containers" $container) }}
{{- end }}

{{- /*
(root): the entries of the mutating configuration. None may be called `devices` or `others`: chart 0.1.0 rendered
those with a caBundle, which an upgrade from it removes.
*/}}
{{- define "tonnage.mutatingWebhooks" -}}
{{- $ours := printf `request.namespace == "%s" && object.metadata.?labels["hami.io/webhook"].orValue("") == "ignore"` .Release.Namespace }}
{{- $asks := include "tonnage.asksForDevices" . }}
{{- $exempt := include "tonnage.namespaceSelector" (list . "exempt") }}
{{- $system := include "tonnage.namespaceSelector" (list . "system") -}}
{{- $marked := `object.?status.?reason.orValue("") == "TonnageReviewed"` }}
{{- $unmarked := dict "name" "not-marked" "expression" (printf "!(%s)" $marked) }}
{{- /* Each is its name, path, failure policy, seconds and further condition. */}}
{{- range list
  (list "marked-pods" "/webhook" "Fail" 10 (dict "name" "marked" "expression" $marked))
  (list "attempt-1" "/webhook/attempt-1" "Ignore" 3 dict)
  (list "attempt-2" "/webhook/attempt-2" "Ignore" 4 $unmarked)
  (list "attempt-3" "/webhook/attempt-3" "Ignore" 5 $unmarked)
  (list "device-pods" "/webhook" "Fail" 10 $unmarked)
}}
- {{ include "tonnage.webhookEntry" (prepend (initial .) $) | indent 2 | trim }}
  reinvocationPolicy: IfNeeded
  rules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  namespaceSelector: {{ $exempt }}
  matchConditions:
    - {name: asks-for-devices, expression: {{ toRawJson $asks }}}
    {{- with last . }}
    - {{ toRawJson . }}
    {{- end }}
{{- end }}
- {{ include "tonnage.webhookEntry" (list . "other-pods" "/webhook" "Ignore") | indent 2 | trim }}
  reinvocationPolicy: IfNeeded
  rules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  namespaceSelector: {{ $system }}
  matchConditions:
    - {name: no-devices, expression: {{ printf "!(%s)" $asks | toRawJson }}}
    - {name: not-ours, expression: {{ printf "!(%s)" $ours | toRawJson }}}
{{- end }}

{{- $asks := include "tonnage.asksForDevices" . }}
{{- $exempt := include "tonnage.namespaceSelector" (list . "exempt") }}
{{- $system := include "tonnage.namespaceSelector" (list . "system") }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "tonnage.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- include "tonnage.mutatingWebhooks" . | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "tonnage.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- if eq (dig "admission" "overQuota" "deny" .Values.settings) "deny" }}
  - {{ include "tonnage.webhookEntry" (list . "room" "" "Ignore") | indent 4 | trim }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector: {{ $exempt }}
    matchConditions:
      - {name: asks-for-devices, expression: {{ toRawJson $asks }}}
  {{- end }}
  - {{ include "tonnage.webhookEntry" (list . "bindings" "" "Ignore") | indent 4 | trim }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
    namespaceSelector: {{ $system }}
    matchConditions:
      - {name: not-granted, expression: '!object.metadata.?annotations["hami.io/vgpu-node"].hasValue()'}
  - {{ include "tonnage.webhookEntry" (list . "quotas" "" "Ignore") | indent 4 | trim }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourcequotas]}
    matchConditions: []
