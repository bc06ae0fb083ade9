{{- /* The renewer copies these to the Secrets that pods mount, so those have one writer whether a token is given or not. */}}
{{- with include "tonnage.givenTokens" . | fromJson }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tonnage.metadata" (list $ "tonnage-given-tokens") | nindent 2 }}
data:
  {{- range $name, $token := . }}
  {{ $name }}: {{ b64enc $token | quote }}
  {{- end }}
{{- end }}
