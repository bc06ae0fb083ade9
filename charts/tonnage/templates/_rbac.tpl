{{/*
A role and its binding. It takes a dict: `root`, `name`, `kind` (Role or ClusterRole), `rules` and `subjects`. Without
subjects there is no binding. Without rules there is no role, and the binding is to the existing role named in `role`.
*/}}
{{- define "tonnage.grant" -}}
{{- $metadata := include "tonnage.metadata" (list .root .name) | fromYaml }}
{{- if eq .kind "ClusterRole" }}{{ $_ := unset $metadata "namespace" }}{{ end }}
{{- with .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $.kind }}
metadata: {{ toYaml $metadata | nindent 2 }}
rules: {{ toYaml . | nindent 2 }}
{{- end }}
{{- if and .subjects (or .rules .role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata: {{ toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .role | default .name | quote }}}
subjects: {{ toYaml .subjects | nindent 2 }}
{{- end }}
{{- end }}
