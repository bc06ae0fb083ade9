{{/* (root, component) */}}
{{- define "tonnage.podLabels" -}}
{{- /* So that none of our pods waits for our webhook, and none is stripped of its view of the cards. */}}
{{- $ours := dict "app.kubernetes.io/component" (last .) "hami.io/webhook" "ignore" }}
{{- toYaml (merge $ours (include "tonnage.labels" (first .) | fromYaml) (first .).Values.podLabels) }}
{{- end }}

{{/* (root, component): the part of a pod's spec that every workload has. */}}
{{- define "tonnage.podSpec" -}}
{{- $root := first . }}
{{- $name := last . }}
{{- $own := get $root.Values $name -}}
serviceAccountName: tonnage-{{ $name }}
automountServiceAccountToken: {{ ne $name "nats" }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
priorityClassName: {{ toJson $own.priorityClassName }}
tolerations: {{ toJson $own.tolerations }}
affinity: {{ toJson $own.affinity }}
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
nodeSelector: {{ $own.nodeSelector | default (dict "gpu" "on") | toJson }}
{{- else }}
nodeSelector: {{ toJson $own.nodeSelector }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "tonnage.selector" $name | nindent 8 }}
{{- end }}
{{- end }}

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
{{- $own := get $root.Values $name -}}
name: {{ $name }}
image: {{ printf "%s:%s" $root.Values.image.repository ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
args: [run, {{ $name }}, --config, /etc/tonnage/settings.yaml]
resources: {{ toJson $own.resources }}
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
  {{- with $own.kubeClient }}
  {{- range $key, $limit := . }}
  {{- if $limit }}
  - {name: TONNAGE_KUBE_CLIENT__{{ upper $key }}, value: {{ toJson $limit | quote }}}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- range $own.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
