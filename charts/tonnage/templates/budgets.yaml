{{- $names := include "tonnage.deployments" . | splitList " " }}
{{- if not .Values.nats.external.url }}{{ $names = append $names "nats" }}{{ end }}
{{- range $name := $names }}
{{- $own := get $.Values $name }}
{{- if gt (int $own.replicas) 1 }}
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
{{- end }}
{{- end }}
