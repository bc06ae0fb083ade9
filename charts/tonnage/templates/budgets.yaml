{{- /* A PodDisruptionBudget for each workload that has several replicas. */}}
{{- $names := include "tonnage.deployments" . | splitList " " }}
{{- if not .Values.nats.external.url }}{{ $names = append $names "nats" }}{{ end }}
{{- range $name := $names }}
{{- $workload := get $.Values $name }}
{{- if gt (int $workload.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tonnage.metadata" (list $ (printf "tonnage-%s" $name)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tonnage.selector" $name | nindent 6 }}
    {{- /* Accounting gives a pod this label when a drain would otherwise wait for it without end. */}}
    matchExpressions:
      - {key: tonnage.io/drainable, operator: DoesNotExist}
{{- end }}
{{- end }}
