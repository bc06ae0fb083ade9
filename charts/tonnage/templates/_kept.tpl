{{/* (root, name): the data of a Secret that is already in the cluster, as JSON. */}}
{{- define "tonnage.kept" -}}
{{- (lookup "v1" "Secret" (first .).Release.Namespace (last .)).data | default dict | toJson }}
{{- end }}

{{/* Sets `.authority` to the chart's CA: the one installed, or else one new one for all templates. */}}
{{- define "tonnage.authority" -}}
{{- if not .authority }}
  {{- $kept := include "tonnage.kept" (list . "tonnage-ca") | fromJson }}
  {{- if $kept }}
    {{- $_ := set . "authority" (buildCustomCert (get $kept "tls.crt") (get $kept "tls.key")) }}
  {{- else }}
    {{- $_ := set . "authority" (genCAWithKey "tonnage-ca" (int .Values.certificates.days) (genPrivateKey "ecdsa")) }}
  {{- end }}
{{- end }}
{{- end }}
