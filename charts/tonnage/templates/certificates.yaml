{{- /* By server, the names besides its Service's. With cert-manager only the bundled NATS is left here. */}}
{{- $servers := dict }}
{{- $trust := dict }}
{{- include "tonnage.authority" . }}
{{- if not .Values.certificates.certManager.enabled }}
  {{- $_ := set $servers "admission" list }}
  {{- if .Values.numaRefit.enabled }}
    {{- $_ := set $servers "refit" list }}
    {{- $_ := set $trust "refit.crt" .authority.Cert }}
  {{- end }}
{{- end }}
{{- if not .Values.nats.external.url }}
  {{- $_ := set $servers "nats" (list (printf "*.tonnage-nats-peers.%s.svc" .Release.Namespace)) }}
  {{- $_ := set $trust "nats.crt" .authority.Cert }}
{{- else if .Values.nats.external.ca }}
  {{- $_ := set $trust "nats.crt" .Values.nats.external.ca }}
{{- end }}
{{- if $servers }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-ca") | nindent 2 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc .authority.Cert }}
  tls.key: {{ b64enc .authority.Key }}
{{- end }}
{{- range $server, $others := $servers }}
{{- $name := printf "tonnage-%s-tls" $server }}
{{- $data := include "tonnage.kept" (list $ $name) | fromJson }}
{{- if ne (get $data "ca.crt") (b64enc $.authority.Cert) }}
  {{- /* localhost is for a port-forward. */}}
  {{- $hosts := concat (list (printf "tonnage-%s.%s.svc" $server $.Release.Namespace) "localhost") $others }}
  {{- $made := genSignedCertWithKey (printf "tonnage-%s" $server) nil $hosts (int $.Values.certificates.days) $.authority (genPrivateKey "ecdsa") }}
  {{- $data = dict "ca.crt" (b64enc $.authority.Cert) "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "tonnage.metadata" (list $ $name) | nindent 2 }}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}
{{- with $trust }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.metadata" (list $ "tonnage-trust") | nindent 2 }}
data: {{ toJson . }}
{{- end }}
