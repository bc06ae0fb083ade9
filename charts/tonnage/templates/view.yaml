{{- /*
The view's APIService, and the role that lets people's requests through to it. The renewer (credentials.yaml) later adds
the caBundle, unless cert-manager does.
*/}}
{{- if (.Values.view).enabled }}
{{- $data := include "tonnage.fill" (list (.Files.Get "files/generated/view.yaml" | fromYaml) (dict "namespace" .Release.Namespace)) | fromJson }}
{{- if .Values.certificates.certManager.enabled }}
  {{- $_ := set $data.apiService.metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/tonnage-view" .Release.Namespace)) }}
{{- end }}
{{- $objects := list $data.apiService $data.role }}
{{- if .Values.view.admitAuthenticated }}{{ $objects = append $objects $data.binding }}{{ end }}
{{- range $objects }}
{{- $_ := set .metadata "labels" (merge (include "tonnage.labels" $ | fromYaml) (.metadata.labels | default dict)) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
