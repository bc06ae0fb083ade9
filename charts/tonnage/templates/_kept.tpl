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

{{/* Sets `.tokens`: for each, the given one, the one installed, or else one new one for all templates. */}}
{{- define "tonnage.tokens" -}}
{{- if not .tokens }}
  {{- $tokens := dict }}
  {{- range list "admission" "metrics" }}
    {{- $kept := (include "tonnage.kept" (list $ (printf "tonnage-%s-token" .)) | fromJson).token | default "" | b64dec }}
    {{- /* An upgrade with --reuse-values may have no `tokens`. */}}
    {{- $given := get ($.Values.tokens | default dict) . }}
    {{- /* Lower case, because the API server allows nothing else in a webhook's path. */}}
    {{- $_ := set $tokens . ($given | default $kept | default (randAlphaNum 48 | lower)) }}
  {{- end }}
  {{- $_ := set . "tokens" $tokens }}
{{- end }}
{{- end }}
