{{- $bundled := not .Values.nats.external.url }}
{{- if and $bundled (or .Values.nats.external.existingSecrets .Values.nats.external.ca) }}
{{- fail "nats.external.existingSecrets and nats.external.ca need nats.external.url" }}
{{- end }}
{{- if not .Values.nats.external.existingSecrets }}
{{- include "tonnage.authority" . }}
{{- $users := list "accounting" "scheduler" "admission" "refit" "topology" "reader" "operator" }}
{{- range $user := ternary (append $users "route") $users $bundled }}
{{- $name := printf "tonnage-nats-%s" $user }}
{{- $kept := include "tonnage.kept" (list $ $name) | fromJson }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "tonnage.metadata" (list $ $name) | nindent 2 }}
data:
  user: {{ b64enc $user }}
  {{- /* NATS would read one that starts with a digit as a number. */}}
  password: {{ $kept.password | default (printf "p%s" (randAlphaNum 39) | b64enc) | quote }}
  {{- if has $user (list "reader" "operator") }}
  url: {{ include "tonnage.natsUrl" $ | b64enc }}
  {{- with ternary $.authority.Cert $.Values.nats.external.ca $bundled }}
  ca.crt: {{ b64enc . }}
  {{- end }}
  {{- if $bundled }}
  pods: {{ b64enc "app.kubernetes.io/name=tonnage,app.kubernetes.io/component=nats" }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
