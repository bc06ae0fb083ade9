{{- /* With cert-manager: the certificates of admission, refit and the view, and a CA issuer unless the values name one. */}}
{{- if .Values.certificates.certManager.enabled }}
{{- if not .Values.certificates.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-issuer") | nindent 2 }}
spec:
  isCA: true
  commonName: tonnage-issuer
  secretName: tonnage-issuer
  duration: {{ mul .Values.certificates.days 24 }}h
  {{- /* With the same key, certificates signed before a renewal are still trusted after it. */}}
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: tonnage-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "tonnage.metadata" (list . "tonnage") | nindent 2 }}
spec:
  ca: {secretName: tonnage-issuer}
{{- end }}
{{- range include "tonnage.httpsServices" . | splitList " " }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tonnage.metadata" (list $ (printf "tonnage-%s" .)) | nindent 2 }}
spec:
  secretName: tonnage-{{ . }}-tls
  dnsNames: [tonnage-{{ . }}.{{ $.Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ $.Values.certificates.certManager.issuerRef | default (dict "kind" "Issuer" "name" "tonnage") | toJson }}
{{- end }}
{{- end }}
