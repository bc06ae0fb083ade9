{{- /* (root, name, labels): an object's metadata, with those labels added. */}}
{{- define "tonnage.labelled" -}}
{{- $metadata := include "tonnage.metadata" (initial .) | fromYaml }}
{{- toYaml (mergeOverwrite $metadata (dict "labels" (last .))) }}
{{- end }}

{{- if .Values.telemetry.serviceMonitor.enabled }}
{{- /* Each service has a Service of its own for metrics, because Prometheus takes the job's name from it. */}}
{{- range include "tonnage.services" . | splitList " " }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tonnage.labelled" (list $ (printf "tonnage-%s-metrics" .) (dict "tonnage.io/job" (printf "tonnage-%s" .))) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tonnage.selector" . | nindent 4 }}
  ports:
    - {name: telemetry, port: 9395, targetPort: telemetry}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tonnage.labelled" (list . "tonnage" .Values.telemetry.serviceMonitor.labels) | nindent 2 }}
spec:
  jobLabel: tonnage.io/job
  selector:
    matchExpressions:
      - {key: tonnage.io/job, operator: Exists}
  endpoints:
    - port: telemetry
      interval: {{ toJson .Values.telemetry.serviceMonitor.interval }}
      authorization:
        type: Bearer
        credentials: {name: tonnage-metrics-token, key: token}
      {{- /* The gauges' namespace and pod are those of the tenant, not of the process that reports them. */}}
      honorLabels: true
{{- end }}
{{- if .Values.telemetry.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tonnage.labelled" (list . "tonnage" .Values.telemetry.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.telemetry.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.labelled" (list . "tonnage-dashboard" .Values.telemetry.dashboard.labels) | nindent 2 }}
data:
  tonnage.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
