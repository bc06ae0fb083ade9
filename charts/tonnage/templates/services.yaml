{{- /* A Service for each of admission, refit, the view and topology that takes calls from outside its pod. */}}
{{- $ports := dict }}
{{- range include "tonnage.httpsServices" . | splitList " " }}{{ $_ := set $ports . "https" }}{{ end }}
{{- if and .Values.topology.enabled .Values.topology.service }}{{ $_ := set $ports "topology" "http" }}{{ end }}
{{- range $name, $port := $ports }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tonnage.metadata" (list $ (printf "tonnage-%s" $name)) | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "tonnage.selector" $name | nindent 4 }}
  ports:
    - {name: {{ $port }}, port: {{ eq $port "https" | ternary 443 49021 }}, targetPort: {{ $port }}}
{{- end }}
