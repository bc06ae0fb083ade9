{{- /* tests/chart holds this equal to tonnage_cli.manifests.webhook. */}}
{{- $devices := include "tonnage.devices" . | fromJson }}
{{- $names := include "tonnage.cel" $devices.resources }}
{{- $side := "(has(c.resources.%[1]s) && c.resources.%[1]s.exists(name, name in %[2]s))" }}
{{- $container := printf "%s || %s" (printf $side "limits" $names) (printf $side "requests" $names) }}
{{- $field := "(has(object.spec.%[1]s) && object.spec.%[1]s.exists(c, has(c.resources) && (%[2]s)))" }}
{{- $asks := printf "%s || %s" (printf $field "initContainers" $container) (printf $field "containers" $container) }}
{{- $entries := list (dict "name" "devices" "policy" "Fail" "condition" "asks-for-devices" "expression" $asks) }}
{{- if $devices.everyPod }}
{{- $entries = append $entries (dict "name" "others" "policy" "Ignore" "condition" "no-devices" "expression" (printf "!(%s)" $asks)) }}
{{- end }}
{{- include "tonnage.authority" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tonnage
  labels:
    {{- include "tonnage.labels" . | nindent 4 }}
  annotations:
    tonnage.io/namespace: {{ .Release.Namespace | quote }}
    admissions.enforcer/disabled: "true"
    {{- if .Values.certificates.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/tonnage-admission
    {{- end }}
webhooks:
  {{- range $entries }}
  - name: {{ .name }}.tonnage.io
    failurePolicy: {{ .policy }}
    matchConditions:
      - name: {{ .condition }}
        expression: {{ toRawJson .expression }}
    clientConfig:
      service: {name: tonnage-admission, namespace: {{ $.Release.Namespace | quote }}, path: /webhook, port: 443}
      {{- if not $.Values.certificates.certManager.enabled }}
      caBundle: {{ b64enc $.authority.Cert }}
      {{- end }}
    admissionReviewVersions: [v1]
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 10
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
        {{- with dig "admission" "ignoreNamespaces" list $.Values.settings }}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
        {{- end }}
    objectSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
  {{- end }}
