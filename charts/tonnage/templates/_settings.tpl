{{/* The services' settings file: the value `settings`, with the addresses and paths that the chart decides. */}}
{{- define "tonnage.settings" -}}
{{- $namespace := .Release.Namespace }}
{{- $given := deepCopy .Values.settings }}
{{- $defaults := .Files.Get "files/generated/defaults.yaml" | fromYaml }}
{{- $tls := dict "certFile" "/etc/tonnage-tls/tls.crt" "keyFile" "/etc/tonnage-tls/tls.key" }}
{{- $callers := prepend (dig "refit" "serviceAccounts" list $given) (printf "%s/tonnage-agent" $namespace) }}
{{- $ours := dict
  "nats" (dict "url" (include "tonnage.natsUrl" .))
  "telemetry" (dict "listen" "0.0.0.0:9395" "otlpEndpoint" .Values.telemetry.otlpEndpoint "traceRatio" .Values.telemetry.traceRatio)
  "accounting" (dict "listen" $defaults.accounting.listen "leaseNamespace" $namespace "failover" (dig "accounting" "failover" true $given))
  "scheduler" (dict "listen" $defaults.scheduler.listen)
  "admission" (merge (dict "listen" (printf "0.0.0.0:%d" (int .Values.admission.port))) $tls)
  "refit" (merge (dict "listen" "0.0.0.0:9445" "serviceAccounts" (uniq $callers)) $tls)
  "topology" (dict "listen" (ternary "0.0.0.0:49021" "127.0.0.1:49021" .Values.topology.service) "leaseNamespace" $namespace)
  "agent" dict
}}
{{- if (.Values.view).enabled }}
  {{- if not (hasKey .Values.view "port") }}
    {{- fail "the view's defaults are missing; upgrade with --reset-then-reuse-values in place of --reuse-values" }}
  {{- end }}
  {{- $port := int .Values.view.port | default (ternary 9447 (int .Values.admission.port) .Values.admission.hostNetwork) }}
  {{- $view := dict "listen" (printf "0.0.0.0:%d" $port) "leaseNamespace" $namespace "agentAccounts" (list (first $callers)) }}
  {{- $_ := set $ours "view" (merge $view $tls) }}
{{- end }}
{{- range list "listen" "pluginDir" "hookPath" "libraryFile" "lockDir" }}
  {{- $_ := set $ours.agent . (dig "agent" . (get $defaults.agent .) $given) }}
{{- end }}
{{- if or (not .Values.nats.external.url) .Values.nats.external.ca }}
  {{- $_ := set $ours.nats "caFile" "/etc/tonnage-trust/ca.crt" }}
{{- end }}
{{- if not .Values.nats.external.url }}
  {{- $_ := set $ours.accounting "streamReplicas" .Values.nats.replicas }}
{{- end }}
{{- if .Values.topology.models }}
  {{- $_ := set $ours.topology "modelsDir" "/etc/tonnage-models" }}
{{- end }}
{{- if .Values.numaRefit.enabled }}
  {{- $_ := set $ours.agent "refitUrl" (.Values.numaRefit.url | default (printf "https://tonnage-refit.%s.svc:443" $namespace)) }}
  {{- $_ := set $ours.agent "refitCaFile" "/etc/tonnage-trust/ca.crt" }}
{{- end }}
{{- if (.Values.autoscaler).enabled }}
  {{- $_ := set $ours.scheduler "autoscalerListen" "0.0.0.0:9446" }}
  {{- if .Values.agent.enabled }}
    {{- $_ := set $ours.scheduler "templateLabels" (.Values.agent.nodeSelector | default (dict "gpu" "on")) }}
  {{- end }}
{{- end }}
{{- if .Values.preemption.enabled }}
  {{- $_ := set $ours "preemption" (dict "enabled" true) }}
{{- end }}
{{- if (.Values.queues).enabled }}
  {{- $_ := set $ours "queues" (dict "enabled" true) }}
{{- end }}
{{- if and .Values.agent.enabled .Values.agent.runtimeClassName (not (include "tonnage.workloadRuntimeClass" .)) }}
  {{- $_ := set $ours "nvidia" (dict "runtimeClassName" .Values.agent.runtimeClassName) }}
{{- end }}
{{- if .Values.deviceConfig }}
  {{- $_ := set $ours "devices" (dict "configFile" "device-config.yaml") }}
{{- end }}
{{- $all := mergeOverwrite $given $ours }}
{{- if and ($all.queues).defragment (not ($all.queues).enabled) }}
  {{- fail "settings.queues.defragment needs queues.enabled, which permits eviction" }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* As JSON, the data of the ConfigMap tonnage-settings. */}}
{{- define "tonnage.settingsFiles" -}}
{{- $files := dict "settings.yaml" (printf "%s\n" (include "tonnage.settings" .)) }}
{{- with .Values.deviceConfig }}{{ $_ := set $files "device-config.yaml" . }}{{ end }}
{{- toJson $files }}
{{- end }}
