{{/* (root, "reader" or "operator"): the `cluster` and `namespace` rules that the commands need for that role. */}}
{{- define "tonnage.peopleRules" -}}
{{- $root := first . -}}
cluster:
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [tonnage], verbs: [get]}
  - {apiGroups: [""], resources: [pods, nodes, resourcequotas], verbs: [get, list]}
  {{- if ($root.Values.view).enabled }}
  {{- range ($root.Files.Get "files/generated/view.yaml" | fromYaml).role.rules }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- if ($root.Values.queues).enabled }}
  - {apiGroups: [tonnage.io], resources: [queues], verbs: [get, list, watch]}
  {{- end }}
namespace:
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ list "tonnage-nats-reader" (printf "tonnage-nats-%s" (last .)) | uniq | toJson }}, verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [tonnage-settings], verbs: [get]}
  {{- if not $root.Values.nats.external.url }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- /* By name, because a port-forward to a scheduler pod would reach its unguarded routes. */}}
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: {{ include "tonnage.natsPods" $root | splitList " " | toJson }}
    verbs: [get, create]
  {{- end }}
{{- end }}

{{- range $user, $subjects := dict "reader" .Values.access.readers "operator" .Values.access.operators }}
{{- $rules := include "tonnage.peopleRules" (list $ $user) | fromYaml }}
{{- $name := printf "tonnage-%s" $user }}
{{- include "tonnage.grant" (dict "root" $ "name" $name "subjects" $subjects "kind" "ClusterRole" "rules" $rules.cluster) }}
{{- include "tonnage.grant" (dict "root" $ "name" $name "subjects" $subjects "kind" "Role" "rules" $rules.namespace) }}
{{- end }}
