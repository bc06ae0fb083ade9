{{/* By service, its `cluster` and `namespace` rules. tests/chart holds them equal to tonnage_cli.manifests.rbac. */}}
{{- define "tonnage.rules" -}}
{{- $engines := dig "topology" "engines" (list "graph" "k8s" "nfd" "slinky" "slurm") .Values.settings }}
{{- $slinky := has "slinky" $engines }}
{{- $patches := or (has "k8s" $engines) (and $slinky (dig "topology" "slinkyDynamicNodes" true .Values.settings)) -}}
accounting:
  cluster:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
    - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
    - {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
  namespace:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
scheduler:
  cluster:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
    - {apiGroups: [""], resources: [namespaces], verbs: [get]}
    - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
    - {apiGroups: [""], resources: [limitranges], verbs: [list]}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
    - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
    {{- if .Values.preemption.enabled }}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
    {{- end }}
admission:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [get]}
    - {apiGroups: [""], resources: [pods], verbs: [get]}
refit:
  cluster:
    - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
    - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
agent:
  cluster:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
    - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
topology:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch{{ if $patches }}, patch{{ end }}]}
    {{- if $slinky }}
    - {apiGroups: [""], resources: [pods], verbs: [list]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch]}
    {{- end }}
    {{- if has "nfd" $engines }}
    - {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures], verbs: [list, create, patch, delete]}
    - {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeaturegroups], verbs: [list, create, patch, delete]}
    {{- end }}
  namespace:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch]}
{{- end }}

{{/* A role of `kind` with `rules`, and its binding to any `subjects`. With no rules, it binds the existing `role`. */}}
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
