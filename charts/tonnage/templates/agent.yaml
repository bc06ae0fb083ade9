{{- if .Values.agent.enabled }}
{{- if not (include "tonnage.vendors" . | fromJson).NVIDIA }}
{{- fail "the agent serves NVIDIA cards, and nvidia is turned off; set agent.enabled=false" }}
{{- end }}
{{- $all := include "tonnage.settings" . | fromYaml }}
{{- $settings := $all.agent }}
{{- /* A restart of every node's plugin is not worth a change to another service. */}}
{{- $read := list (omit $all "nats" "accounting" "scheduler" "admission" "refit" "topology") .Values.deviceConfig }}
{{- $hook := printf "%s/vgpu" $settings.hookPath | clean }}
{{- $podResources := $settings.podResourcesDir | default (printf "%s/../pod-resources" $settings.pluginDir | clean) }}
{{- $folders := dict "hook" $hook "locks" $settings.lockDir }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-agent") | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "tonnage.selector" "agent" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tonnage.podLabels" (list . "agent") | nindent 8 }}
      annotations: {{ merge (dict "tonnage.io/settings" (toJson $read | sha256sum)) .Values.agent.podAnnotations | toJson }}
    spec:
      {{- include "tonnage.podSpec" (list . "agent") | nindent 6 }}
      {{- if .Values.agent.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.agent.runtimeClassName }}
      runtimeClassName: {{ toJson . }}
      {{- end }}
      {{- if and .Values.agent.hamiCore.install (ne (toString $settings.enforcement) "none") }}
      initContainers:
        - name: hami-core
          image: {{ toJson .Values.agent.hamiCore.image }}
          command: [sh, -c, {{ .Files.Get "files/install-hami-core.sh" | toJson }}, install-hami-core]
          args: [{{ toJson .Values.agent.hamiCore.path }}, {{ printf "%s/%s" $hook $settings.libraryFile | toJson }}]
          {{- /* It is a CUDA image, which the NVIDIA runtime would refuse on an older driver. */}}
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          resources: {{ toJson .Values.agent.resources }}
          securityContext: {{ toJson .Values.agent.securityContext }}
          volumeMounts:
            - {name: hook, mountPath: {{ toJson $hook }}}
      {{- end }}
      containers:
        - {{ include "tonnage.container" (list . "agent") | indent 10 | trim }}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: TONNAGE_TELEMETRY__LISTEN, value: "0.0.0.0:{{ .Values.agent.telemetryPort }}"}
            - {name: TONNAGE_AGENT__CGROUP_DIR, value: /host-cgroups}
            {{- /* With these the NVIDIA runtime gives it NVML and every card. */}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: telemetry, containerPort: {{ .Values.agent.telemetryPort }}}
          securityContext: {{ toJson .Values.agent.securityContext }}
          volumeMounts:
            - {name: settings, mountPath: /etc/tonnage, readOnly: true}
            {{- if .Values.numaRefit.enabled }}
            - {name: trust, mountPath: /etc/tonnage-trust, readOnly: true}
            {{- end }}
            - {name: plugins, mountPath: {{ toJson $settings.pluginDir }}}
            - {name: pod-resources, mountPath: {{ toJson $podResources }}, readOnly: true}
            - {name: cgroups, mountPath: /host-cgroups, readOnly: true, recursiveReadOnly: IfPossible}
            {{- range $name, $path := $folders }}
            - {name: {{ $name }}, mountPath: {{ toJson $path }}}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: tonnage-settings}}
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
        - {name: cgroups, hostPath: {path: {{ $settings.cgroupDir | default "/sys/fs/cgroup" | toJson }}, type: Directory}}
        {{- range $name, $path := $folders }}
        - {name: {{ $name }}, hostPath: {path: {{ toJson $path }}, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
