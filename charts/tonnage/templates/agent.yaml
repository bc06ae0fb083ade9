{{- if .Values.agent.enabled }}
{{- if not (include "tonnage.vendors" . | fromJson).NVIDIA }}
{{- fail "the agent serves NVIDIA cards, and nvidia is turned off; set agent.enabled=false" }}
{{- end }}
{{- $all := include "tonnage.settings" . | fromYaml }}
{{- $settings := $all.agent }}
{{- $defaults := (.Files.Get "files/generated/defaults.yaml" | fromYaml).agent }}
{{- /* A restart of every node's plugin is not worth a change to another service. */}}
{{- $read := list (omit $all "nats" "accounting" "scheduler" "admission" "refit" "topology" "view" "console") .Values.deviceConfig .Values.agent.nodeConfig }}
{{- $hook := printf "%s/vgpu" $settings.hookPath | clean }}
{{- $podResources := $settings.podResourcesDir | default (printf "%s/../pod-resources" $settings.pluginDir | clean) }}
{{- $folders := dict "hook" $hook "locks" $settings.lockDir }}
{{- $strategy := $settings.deviceListStrategy | default $defaults.deviceListStrategy }}
{{- $cdiDirs := $settings.cdiSpecDirs | default $defaults.cdiSpecDirs }}
{{- if has $strategy (list "auto" "cdi") }}
  {{- /* The GPU Operator's spec is in the last folder. /etc may be read-only, so it is mounted only where needed. */}}
  {{- range $index, $path := ternary $cdiDirs (list (last $cdiDirs)) (or (eq $strategy "cdi") (not (empty $settings.driverFeatures))) }}
    {{- $_ := set $folders (printf "cdi-%d" $index) $path }}
  {{- end }}
{{- end }}
{{- $devDir := $settings.devDir | default $defaults.devDir | clean }}
{{- $mountsDevDir := and $settings.passDeviceSpecs (ne $devDir "/dev") }}
{{- $runtimeClass := include "tonnage.agentRuntimeClass" . }}
{{- $moves := and (not $runtimeClass) (not $settings.inventoryFile) (has $strategy (list "auto" "cdi")) }}
{{- /*
An agent pauses binding before it stops, so its successor need not run beside it. One that lacks the annotation below
does not, so its successor must start first and pause binding for it.
*/}}
{{- $surge := .Values.agent.surge }}
{{- if and $surge .Values.agent.hostNetwork }}
{{- fail "agent.surge cannot work with agent.hostNetwork, where two agents on a node would need the same ports" }}
{{- end }}
{{- if not .Values.agent.hostNetwork }}
  {{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
    {{- if and (eq (.spec.serviceAccountName | default "") "tonnage-agent") (not (dig "annotations" "tonnage.io/pauses-binding" "" .metadata)) }}
      {{- $surge = true }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with .Values.agent.nodeConfig }}
{{- include "tonnage.checkNodeConfig" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.metadata" (list $ "tonnage-node-config") | nindent 2 }}
data: {{ dict "config.json" . | toJson }}
{{- end }}
{{- /*
Under the GPU Operator in CDI mode, only a pod of the RuntimeClass nvidia is given NVML, and on other nodes that class
may not exist. Nothing here can tell the two kinds of node apart, but the agent can. It labels a node of the first kind,
which moves that node to a second DaemonSet.
*/}}
{{- range $underOperator := ternary (list false true) (list false) $moves }}
{{- with $ }}
{{- $class := ternary "nvidia" $runtimeClass $underOperator }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "tonnage.metadata" (list . (ternary "tonnage-agent-nvidia" "tonnage-agent" $underOperator)) | nindent 2 }}
spec:
  updateStrategy:
    {{- if $surge }}
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
    {{- else }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
    {{- end }}
  selector:
    matchLabels:
      {{- include "tonnage.selector" "agent" | nindent 6 }}
      {{- if $underOperator }}
      tonnage.io/agent-runtime-class: nvidia
      {{- end }}
  template:
    metadata:
      labels:
        {{- include "tonnage.podLabels" (list . "agent") | nindent 8 }}
        {{- if $underOperator }}
        tonnage.io/agent-runtime-class: nvidia
        {{- end }}
      annotations: {{ merge (dict "tonnage.io/settings" (toJson $read | sha256sum) "tonnage.io/pauses-binding" "true") .Values.agent.podAnnotations | toJson }}
    spec:
      {{- include "tonnage.agentPodSpec" (list . $moves $underOperator) | nindent 6 }}
      {{- if .Values.agent.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- /* The driver names processes by their ids on the host. A release upgraded with --reuse-values has no value. */}}
      {{- if ne (toString .Values.agent.hostPID) "false" }}
      hostPID: true
      {{- end }}
      {{- with $class }}
      runtimeClassName: {{ toJson . }}
      {{- end }}
      {{- if and .Values.agent.hamiCore.install (ne (toString $settings.enforcement) "none") }}
      initContainers:
        - name: hami-core
          image: {{ toJson .Values.agent.hamiCore.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, -c, {{ .Files.Get "files/install-hami-core.sh" | toJson }}, install-hami-core]
          args: [{{ toJson .Values.agent.hamiCore.path }}, {{ printf "%s/%s" $hook $settings.libraryFile | toJson }}]
          {{- /* It is a CUDA image, which the NVIDIA runtime would refuse on an older driver. */}}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          resources: {{ toJson .Values.agent.resources }}
          securityContext: {{ include "tonnage.agentSecurityContext" . }}
          volumeMounts:
            - {name: hook, mountPath: {{ toJson $hook }}}
      {{- end }}
      containers:
        - {{ include "tonnage.container" (list . "agent") | indent 10 | trim }}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: TONNAGE_TELEMETRY__LISTEN, value: "0.0.0.0:{{ .Values.agent.telemetryPort }}"}
            - {name: TONNAGE_TELEMETRY__TOKEN_FILE, value: /etc/tonnage-token/token}
            - {name: TONNAGE_AGENT__CGROUP_DIR, value: /host-cgroups}
            {{- /* With these the NVIDIA runtime gives it NVML and every card. */}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            {{- with $class }}
            - {name: TONNAGE_AGENT__RUNTIME_CLASS_NAME, value: {{ toJson . }}}
            {{- end }}
            {{- if $moves }}
            - {name: TONNAGE_AGENT__MOVE_TO_OPERATOR_RUNTIME, value: "true"}
            {{- end }}
            {{- if $underOperator }}
            {{- /* Workloads run under the default runtime there, which reads no variable. */}}
            - {name: TONNAGE_AGENT__DEVICE_LIST_STRATEGY, value: cdi}
            {{- end }}
            {{- if .Values.agent.nodeConfig }}
            - {name: TONNAGE_AGENT__NODE_CONFIG_FILE, value: /etc/tonnage-nodes/config.json}
            {{- end }}
          ports:
            - {name: telemetry, containerPort: {{ .Values.agent.telemetryPort }}}
          securityContext: {{ include "tonnage.agentSecurityContext" . }}
          volumeMounts:
            - {name: settings, mountPath: /etc/tonnage, readOnly: true}
            - {name: caller-token, mountPath: /etc/tonnage-token, readOnly: true}
            {{- if .Values.numaRefit.enabled }}
            - {name: trust, mountPath: /etc/tonnage-trust, readOnly: true}
            {{- end }}
            - {name: plugins, mountPath: {{ toJson $settings.pluginDir }}}
            - {name: pod-resources, mountPath: {{ toJson $podResources }}, readOnly: true}
            - {name: cgroups, mountPath: /host-cgroups, readOnly: true, recursiveReadOnly: IfPossible}
            {{- range $name, $path := $folders }}
            - {name: {{ $name }}, mountPath: {{ toJson $path }}}
            {{- end }}
            {{- if $mountsDevDir }}
            - {name: dev, mountPath: {{ toJson $devDir }}, readOnly: true}
            {{- end }}
            {{- if eq $strategy "volume-mounts" }}
            {{- /* Such a runtime ignores the variable. This mount asks it for every card. */}}
            - {name: dev-null, mountPath: /var/run/nvidia-container-devices/all, readOnly: true}
            {{- end }}
            {{- if .Values.agent.nodeConfig }}
            - {name: node-config, mountPath: /etc/tonnage-nodes, readOnly: true}
            {{- end }}
            {{- range .Values.agent.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: tonnage-settings}}
        - {name: caller-token, secret: {secretName: tonnage-metrics-token, defaultMode: 0440}}
        {{- if .Values.numaRefit.enabled }}
        - name: trust
          {{- if or .Values.numaRefit.caSecret .Values.certificates.certManager.enabled }}
          secret:
            secretName: {{ .Values.numaRefit.caSecret | default "tonnage-refit-tls" | toJson }}
            items: [{key: ca.crt, path: ca.crt}]
          {{- else }}
          configMap:
            name: tonnage-trust
            items: [{key: refit.crt, path: ca.crt}]
          {{- end }}
        {{- end }}
        {{- /* These must exist. With a wrong path the pod says so, where an empty folder would hide it. */}}
        - {name: plugins, hostPath: {path: {{ toJson $settings.pluginDir }}, type: Directory}}
        - {name: pod-resources, hostPath: {path: {{ toJson $podResources }}, type: Directory}}
        - {name: cgroups, hostPath: {path: {{ $settings.cgroupDir | default $defaults.cgroupDir | toJson }}, type: Directory}}
        {{- range $name, $path := $folders }}
        - {name: {{ $name }}, hostPath: {path: {{ toJson $path }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $mountsDevDir }}
        - {name: dev, hostPath: {path: {{ toJson $devDir }}, type: Directory}}
        {{- end }}
        {{- if eq $strategy "volume-mounts" }}
        - {name: dev-null, hostPath: {path: /dev/null, type: CharDevice}}
        {{- end }}
        {{- if .Values.agent.nodeConfig }}
        - {name: node-config, configMap: {name: tonnage-node-config}}
        {{- end }}
        {{- range .Values.agent.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
