{{/* The ingress rules of each component, by its name. */}}
{{- define "tonnage.ingress" -}}
{{- $metrics := printf "{ports: [{port: telemetry}], from: %s}" (toJson .Values.networkPolicy.metricsFrom) -}}
accounting: [{{ $metrics }}]
scheduler: [{{ $metrics }}]
agent: [{{ $metrics }}]
{{- /* The API server and host-network plugins are not pods that a selector could name. */}}
admission: [{{ $metrics }}, {ports: [{port: https}]}]
refit: [{{ $metrics }}, {ports: [{port: https}]}]
view: [{{ $metrics }}, {ports: [{port: https}]}]
console: [{{ $metrics }}, {ports: [{port: {{ int (.Values.console).port }}}], from: {{ toJson .Values.networkPolicy.consoleFrom }}}]
topology:
  - {{ $metrics }}
  {{- if and .Values.topology.service .Values.networkPolicy.topologyFrom }}
  - {ports: [{port: http}], from: {{ toJson .Values.networkPolicy.topologyFrom }}}
  {{- end }}
nats:
  - ports: [{port: client}]
    from:
      - podSelector:
          matchLabels: {app.kubernetes.io/name: tonnage}
          matchExpressions:
            - {key: app.kubernetes.io/component, operator: In, values: {{ include "tonnage.deployments" . | splitList " " | toJson }}}
      {{- range .Values.networkPolicy.natsFrom }}
      - {{ toJson . }}
      {{- end }}
  - ports: [{port: route}]
    from:
      - podSelector:
          matchLabels:
            {{- include "tonnage.selector" "nats" | nindent 12 }}
  {{- /* Accounting checks that the server's node is still there. */}}
  - ports: [{port: monitor}]
    from:
      - podSelector:
          matchLabels:
            {{- include "tonnage.selector" "accounting" | nindent 12 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $ingress := include "tonnage.ingress" . | fromYaml }}
{{- $names := include "tonnage.services" . | splitList " " }}
{{- if not .Values.nats.external.url }}{{ $names = append $names "nats" }}{{ end }}
{{- if (.Values.console).enabled }}{{ $names = append $names "console" }}{{ end }}
{{- range $names }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tonnage.metadata" (list $ (printf "tonnage-%s" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tonnage.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range get $ingress . }}
    - {{ ternary . (omit . "from") (not (empty .from)) | toJson }}
    {{- end }}
{{- end }}
{{- end }}
