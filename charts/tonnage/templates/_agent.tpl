{{/* The agent's RuntimeClass: the one given for it, or else the one that NVIDIA workloads get. */}}
{{- define "tonnage.agentRuntimeClass" -}}
{{ .Values.agent.runtimeClassName | default (include "tonnage.workloadRuntimeClass" .) }}
{{- end }}

{{/* The RuntimeClass that the settings or deviceConfig give NVIDIA workloads. */}}
{{- define "tonnage.workloadRuntimeClass" -}}
{{ dig "nvidia" "runtimeClassName" "" (include "tonnage.vendorSections" . | fromJson) }}
{{- end }}

{{/*
As JSON, the securityContext of the agent's containers. It forbids privilege escalation unless the container is
privileged or has SYS_ADMIN, since Kubernetes refuses that combination.
*/}}
{{- define "tonnage.agentSecurityContext" -}}
{{- $context := .Values.agent.securityContext | default dict | deepCopy }}
{{- $added := dig "capabilities" "add" list $context | default list }}
{{- if not (or (hasKey $context "allowPrivilegeEscalation") $context.privileged (has "SYS_ADMIN" $added) (has "CAP_SYS_ADMIN" $added)) }}
  {{- $_ := set $context "allowPrivilegeEscalation" false }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{/*
(root, whether there are two DaemonSets, whether this is the second): "tonnage.podSpec", narrowed so that a node with
the agent's label has only the second, and any other node only the first.
*/}}
{{- define "tonnage.agentPodSpec" -}}
{{- $spec := include "tonnage.podSpec" (list (first .) "agent") | fromYaml }}
{{- $label := "tonnage.io/agent-runtime-class" }}
{{- if last . }}
  {{- $_ := set $spec.nodeSelector $label "nvidia" }}
{{- else if index . 1 }}
  {{- $field := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $nodes := $spec.affinity.nodeAffinity | default dict }}
  {{- /* A node needs to match only one term, so each gets the condition. */}}
  {{- $terms := dig $field "nodeSelectorTerms" list $nodes | default (list dict) }}
  {{- range $terms }}
    {{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) (dict "key" $label "operator" "NotIn" "values" (list "nvidia"))) }}
  {{- end }}
  {{- $_ := set $spec.affinity "nodeAffinity" (set $nodes $field (dict "nodeSelectorTerms" $terms)) }}
{{- end }}
{{- toYaml $spec }}
{{- end }}

{{/* (the text of agent.nodeConfig): refuses a file that no agent could parse, before it replaces one that works. */}}
{{- define "tonnage.checkNodeConfig" -}}
{{- if not (contains "nodeconfig" (lower .)) }}
  {{- fail "agent.nodeConfig has no list called nodeconfig; give it the text of HAMi's config.json, saved as UTF-8, with --set-file" }}
{{- end }}
{{- /* Like the agent, it takes JSON or YAML, bare or in a ConfigMap. */}}
{{- $text := dig "data" "config.json" . (fromYaml .) | trimPrefix "\ufeff" }}
{{- if and (fromJson $text).Error (fromYaml $text).Error }}
  {{- fail (printf "agent.nodeConfig cannot be parsed: %s" (fromYaml $text).Error) }}
{{- end }}
{{- end }}
