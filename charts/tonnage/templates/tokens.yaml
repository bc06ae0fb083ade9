{{- /* The API server's to admission, and a scraper's to accounting. Both open answers that name tenants. */}}
{{- include "tonnage.tokens" . }}
{{- range $name, $token := .tokens }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "tonnage.metadata" (list $ (printf "tonnage-%s-token" $name)) | nindent 2 }}
data:
  token: {{ b64enc $token | quote }}
{{- end }}
