apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-settings") | nindent 2 }}
data: {{ include "tonnage.settingsFiles" . }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-kube-scheduler") | nindent 2 }}
data:
  config.yaml: |
    {{- include "tonnage.kubeSchedulerConfig" . | nindent 4 }}
{{- if and .Values.topology.enabled .Values.topology.models }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-models") | nindent 2 }}
data: {{ toJson .Values.topology.models }}
{{- end }}
