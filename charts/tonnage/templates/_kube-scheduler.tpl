{{/* The configuration file of the kube-scheduler that runs beside the scheduler service. */}}
{{- define "tonnage.kubeSchedulerConfig" -}}
{{- $data := .Files.Get "files/generated/kube-scheduler.yaml" | fromYaml }}
{{- $settings := include "tonnage.effectiveSettings" . | fromJson }}
{{- $profile := or $settings.preemption.enabled $settings.queues.enabled | ternary $data.profileWithoutPreemption $data.profile }}
{{- $profiles := list }}
{{- range prepend (without $settings.admission.schedulerAliases "default-scheduler") $settings.scheduler.name | uniq }}
  {{- $profiles = append $profiles (include "tonnage.fill" (list $profile (dict "name" .)) | fromJson) }}
{{- end }}
{{- $version := regexFind `^v?\d+\.\d+` (toString (.Values.kubeScheduler.image.tag | default .Capabilities.KubeVersion.Version)) }}
{{- $values := dict
  "profiles" $profiles
  "extenderUrl" (printf "http://%s" $settings.scheduler.listen)
  "managedResources" (include "tonnage.managedResources" . | fromJsonArray)
  "bindTimeout" (printf "%ds" (add (ceil $settings.scheduler.bindTimeoutSeconds) $data.bindMarginSeconds))
  "maxBackoffSeconds" (semverCompare ">=1.34" ($version | default "0.0") | ternary $data.maxBackoffSeconds $data.maxBackoffSecondsBefore134)
}}
{{- include "tonnage.fill" (list $data.configuration $values) | fromJson | toYaml }}
clientConnection:
  qps: {{ toJson .Values.kubeScheduler.kubeClient.qps }}
  burst: {{ toJson .Values.kubeScheduler.kubeClient.burst }}
leaderElection:
  leaderElect: true
  resourceName: tonnage-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
  # At the default of 2s, a standby can take over four seconds to notice that the lease was given up.
  retryPeriod: 500ms
{{- end }}

{{/* As JSON, an extender's `managedResources`: every device resource. */}}
{{- define "tonnage.managedResources" -}}
{{- $entry := (.Files.Get "files/generated/kube-scheduler.yaml" | fromYaml).managedResource }}
{{- $entries := list }}
{{- range (include "tonnage.devices" . | fromJson).resources }}
  {{- $entries = append $entries (include "tonnage.fill" (list $entry (dict "name" .)) | fromJson) }}
{{- end }}
{{- toJson $entries }}
{{- end }}

{{/* kube-scheduler's container, in the scheduler's pod. */}}
{{- define "tonnage.kubeSchedulerContainer" -}}
{{- /* Providers add their own suffix, as in v1.33.4-eks-1a2b3c, which no published image has. */}}
{{- $version := semver .Capabilities.KubeVersion.Version }}
{{- /* AKS numbers its long-term releases from patch 100, which Kubernetes never publishes. */}}
{{- $version = printf "v%d.%d.%d" $version.Major $version.Minor (lt (int $version.Patch) 100 | ternary $version.Patch 0) -}}
name: kube-scheduler
image: {{ printf "%s:%s" .Values.kubeScheduler.image.repository (.Values.kubeScheduler.image.tag | default $version) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [kube-scheduler]
args:
  - --config=/etc/kube-scheduler/config.yaml
  - --bind-address=0.0.0.0
  - --secure-port=10259
  {{- /* The lookup needs a role in kube-system, and serves only callers with client certificates. */}}
  - --authentication-skip-lookup=true
  {{- range .Values.kubeScheduler.extraArgs }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: kube-scheduler, containerPort: 10259}
resources: {{ toJson .Values.kubeScheduler.resources }}
{{- /* Our scheduler's port: beside a dead extender, it would keep the lease and place nothing. */}}
startupProbe:
  httpGet: {path: /healthz, port: 9395}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: 9395}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /healthz, port: kube-scheduler, scheme: HTTPS}
  periodSeconds: 5
  timeoutSeconds: 5
{{ include "tonnage.confined" . }}
volumeMounts:
  - {name: kube-scheduler, mountPath: /etc/kube-scheduler, readOnly: true}
{{- end }}
