{{/* tests/chart holds this equal to tonnage_cli.manifests.kube_scheduler, which gives the reasons. */}}
{{- define "tonnage.kubeSchedulerConfig" -}}
{{- $name := dig "scheduler" "name" "tonnage-scheduler" .Values.settings }}
{{- $aliases := dig "admission" "schedulerAliases" (list "hami-scheduler") .Values.settings -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  qps: {{ toJson .Values.kubeScheduler.kubeClient.qps }}
  burst: {{ toJson .Values.kubeScheduler.kubeClient.burst }}
leaderElection:
  leaderElect: true
  resourceName: tonnage-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
  # At the default of 2s, a standby can take over four seconds to notice that the lease was given up.
  retryPeriod: 500ms
percentageOfNodesToScore: 100
{{- $version := regexFind `^v?\d+\.\d+` (toString (.Values.kubeScheduler.image.tag | default .Capabilities.KubeVersion.Version)) }}
podMaxBackoffSeconds: {{ ternary 120 3 (semverCompare ">=1.34" ($version | default "0.0")) }}
profiles:
  {{- range prepend (without $aliases "default-scheduler") $name | uniq }}
  - schedulerName: {{ toJson . }}
    plugins:
      score:
        enabled:
          - {name: NodeAffinity, weight: 100}
          - {name: InterPodAffinity, weight: 100}
          - {name: PodTopologySpread, weight: 100}
          - {name: TaintToleration, weight: 150}
    pluginConfig:
      - {name: PodTopologySpread, args: {defaultingType: List}}
  {{- end }}
extenders:
  - urlPrefix: http://127.0.0.1:9444
    nodeCacheCapable: true
    filterVerb: filter
    preemptVerb: preempt
    prioritizeVerb: prioritize
    weight: 2
    httpTimeout: 10s
  - urlPrefix: http://127.0.0.1:9444
    nodeCacheCapable: true
    bindVerb: bind
    httpTimeout: {{ dig "scheduler" "bindTimeoutSeconds" 120 .Values.settings | ceil | add 10 }}s
    managedResources:
      {{- range (include "tonnage.devices" . | fromJson).resources }}
      - {name: {{ toJson . }}, ignoredByScheduler: true}
      {{- end }}
{{- end }}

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
