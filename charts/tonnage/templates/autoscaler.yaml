{{- /* For the Cluster Autoscaler: the scheduler's second listener, whose only route is a filter that reserves nothing. */}}
{{- if (.Values.autoscaler).enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-autoscaler") | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "tonnage.selector" "scheduler" | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 9446}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-autoscaler") | nindent 2 }}
data:
  scheduler-config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    profiles:
      - schedulerName: default-scheduler
    extenders:
      - urlPrefix: http://tonnage-autoscaler.{{ .Release.Namespace }}.svc
        filterVerb: filter
        nodeCacheCapable: false
        httpTimeout: 10s
        managedResources:
          {{- range (include "tonnage.devices" . | fromJson).resources }}
          - {name: {{ toJson . }}, ignoredByScheduler: true}
          {{- end }}
{{- if .Values.networkPolicy.enabled }}
{{- $system := dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" "kube-system")) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-autoscaler") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tonnage.selector" "scheduler" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9446}]
      from: {{ .Values.networkPolicy.autoscalerFrom | default (list $system) | toJson }}
{{- end }}
{{- end }}
