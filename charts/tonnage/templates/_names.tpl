{{/* The names of the services that this release runs, separated by spaces. */}}
{{- define "tonnage.services" -}}
accounting scheduler admission
{{- if .Values.numaRefit.enabled }} refit{{ end }}
{{- if .Values.topology.enabled }} topology{{ end }}
{{- if (.Values.view).enabled }} view{{ end }}
{{- if .Values.agent.enabled }} agent{{ end }}
{{- end }}

{{/* The names of the services that run as Deployments, which are also the ones that use NATS. */}}
{{- define "tonnage.deployments" -}}
{{ without (include "tonnage.services" . | splitList " ") "agent" | join " " }}
{{- end }}

{{/* The names of the services that have a certificate and serve HTTPS. */}}
{{- define "tonnage.httpsServices" -}}
admission
{{- if .Values.numaRefit.enabled }} refit{{ end }}
{{- if (.Values.view).enabled }} view{{ end }}
{{- end }}

{{/* A component's name, given alone: the labels that select its pods. */}}
{{- define "tonnage.selector" -}}
app.kubernetes.io/name: tonnage
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The labels that every object of the release has. */}}
{{- define "tonnage.labels" -}}
app.kubernetes.io/name: tonnage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* (root, name): the metadata of an object in the release's namespace. More labels may follow it. */}}
{{- define "tonnage.metadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "tonnage.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The URL at which the services reach NATS. */}}
{{- define "tonnage.natsUrl" -}}
{{ .Values.nats.external.url | default (printf "tls://tonnage-nats.%s.svc:4222" .Release.Namespace) }}
{{- end }}

{{/* The names of the bundled NATS servers' pods, separated by spaces. */}}
{{- define "tonnage.natsPods" -}}
{{- $names := list }}
{{- range until (int .Values.nats.replicas) }}{{ $names = append $names (printf "tonnage-nats-%d" .) }}{{ end }}
{{- join " " $names }}
{{- end }}
