{{/* (root, component): the labels of the component's pods. */}}
{{- define "tonnage.podLabels" -}}
{{- /* Tonnage's own pods skip its webhook, so that none waits for admission or has the cards hidden from it. */}}
{{- $ours := dict "app.kubernetes.io/component" (last .) "hami.io/webhook" "ignore" }}
{{- toYaml (merge $ours (include "tonnage.labels" (first .) | fromYaml) (first .).Values.podLabels) }}
{{- end }}

{{/* (root, component): the part of a pod's spec that every workload has. */}}
{{- define "tonnage.podSpec" -}}
{{- $root := first . }}
{{- $name := last . }}
{{- $workload := get $root.Values $name }}
{{- /* Values that were written for a chart without the view must still place it, or its APIService would be dead. */}}
{{- if and (eq $name "view") (not (or $workload.nodeSelector $workload.tolerations $workload.affinity)) }}
  {{- $admission := $root.Values.admission }}
  {{- $workload = dict "priorityClassName" $workload.priorityClassName "nodeSelector" $admission.nodeSelector "tolerations" $admission.tolerations "affinity" (pick ($admission.affinity | default dict) "nodeAffinity") }}
{{- end -}}
serviceAccountName: tonnage-{{ $name }}
automountServiceAccountToken: {{ not (has $name (list "nats" "console")) }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
priorityClassName: {{ $workload.priorityClassName | default (eq $name "agent" | ternary "tonnage-agent" "tonnage-services") | toJson }}
tolerations: {{ include "tonnage.tolerations" (list $name $workload.tolerations) }}
affinity: {{ include "tonnage.affinity" (list $name $workload.affinity) }}
securityContext:
  runAsNonRoot: true
  {{- with int $root.Values.runAsId }}
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  fsGroup: {{ . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- if eq $name "agent" }}
{{- /* Not in values.yaml, where Helm would merge it into the user's own selector. */}}
nodeSelector: {{ $workload.nodeSelector | default (dict "gpu" "on") | toJson }}
{{- else }}
nodeSelector: {{ toJson $workload.nodeSelector }}
{{- /* A preference, because a requirement would hang an upgrade when only one node has capacity. */}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "tonnage.selector" $name | nindent 8 }}
    {{- if ne $name "nats" }}
    {{- /* Otherwise the pods that an upgrade is about to remove count too, and the new ones may share a node. */}}
    matchLabelKeys: [pod-template-hash]
    {{- end }}
{{- end }}
{{- end }}

{{/*
(component, the user's tolerations): the pod's tolerations, as JSON. A Deployment's pod leaves a lost node after 10 s,
where Kubernetes would wait five minutes. A user's toleration of the same taint replaces the chart's. The agent and NATS
gain nothing by eviction: neither is replaced while its old pod exists.
*/}}
{{- define "tonnage.tolerations" -}}
{{- $all := last . | default list }}
{{- if not (has (first .) (list "agent" "nats")) }}
  {{- range $taint := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
    {{- $given := false }}
    {{- range $all }}
      {{- $given = or $given (and (has (.key | default "") (list "" $taint)) (has (.effect | default "") (list "" "NoExecute"))) }}
    {{- end }}
    {{- if not $given }}
      {{- $all = append $all (dict "key" $taint "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 10) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/*
(component, the user's affinity): the pod's affinity, as JSON. NATS also avoids a node that accounting has labelled
unreachable, which kube-scheduler takes for a healthy one during its first 50 s or so.
*/}}
{{- define "tonnage.affinity" -}}
{{- $affinity := last . | default dict | deepCopy }}
{{- if eq (first .) "nats" }}
  {{- $field := "preferredDuringSchedulingIgnoredDuringExecution" }}
  {{- $nodes := $affinity.nodeAffinity | default dict }}
  {{- $reachable := dict "matchExpressions" (list (dict "key" "tonnage.io/unreachable" "operator" "DoesNotExist")) }}
  {{- $_ := set $nodes $field (append (get $nodes $field | default list) (dict "weight" 100 "preference" $reachable)) }}
  {{- $_ := set $affinity "nodeAffinity" $nodes }}
{{- end }}
{{- toJson $affinity }}
{{- end }}

{{/*
(root, component): a Deployment's strategy. An old pod goes before its successor comes, so an upgrade needs no spare
capacity and no spare host port. A single replica would leave a gap in service, so it surges if its ports allow that.
*/}}
{{- define "tonnage.strategy" -}}
{{- $workload := get (first .).Values (last .) }}
{{- $surge := and (eq (int $workload.replicas) 1) (not (include "tonnage.hostNetwork" .)) -}}
strategy:
  rollingUpdate: {maxUnavailable: {{ ternary 0 1 $surge }}, maxSurge: {{ ternary 1 0 $surge }}}
{{- end }}

{{/* (root, component): not empty if it is one that the API server calls, and must be on the host's network for that. */}}
{{- define "tonnage.hostNetwork" -}}
{{- if and (has (last .) (list "admission" "view")) (first .).Values.admission.hostNetwork }}host{{ end }}
{{- end }}

{{/* The securityContext of every container but the agent's. */}}
{{- define "tonnage.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* (root, service): the start of a service's container. More entries of `env` may follow it. */}}
{{- define "tonnage.container" -}}
{{- $root := first . }}
{{- $name := last . }}
{{- $workload := get $root.Values $name -}}
name: {{ $name }}
image: {{ printf "%s:%s" $root.Values.image.repository ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
args: [run, {{ $name }}, --config, /etc/tonnage/settings.yaml]
resources: {{ toJson $workload.resources }}
startupProbe:
  httpGet: {path: /healthz, port: telemetry}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: telemetry}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: telemetry}
  periodSeconds: 5
  timeoutSeconds: 5
env:
  {{- with $workload.kubeClient }}
  {{- range $key, $limit := . }}
  {{- if $limit }}
  - {name: TONNAGE_KUBE_CLIENT__{{ upper $key }}, value: {{ toJson $limit | quote }}}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- range $workload.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
