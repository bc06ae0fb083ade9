{{- /* A Deployment for each service but the agent. */}}
{{- $settings := include "tonnage.settings" . | fromYaml }}
{{- $checksum := include "tonnage.settingsFiles" . | sha256sum }}
{{- range $name := include "tonnage.deployments" . | splitList " " }}
{{- $workload := get $.Values $name }}
{{- $https := has $name (include "tonnage.httpsServices" $ | splitList " ") }}
{{- $hostNetwork := include "tonnage.hostNetwork" (list $ $name) }}
{{- /* On the host's network, admission has the usual port. */}}
{{- $ownTelemetryPort := and $hostNetwork (eq $name "view") }}
{{- /* The view must start without a Secret that the administrator has yet to add, or its APIService would be dead. */}}
{{- $mayLackUser := and (eq $name "view") $.Values.nats.external.existingSecrets }}
{{- /* The token by which the service checks its callers: its name, and the settings' section that takes it. */}}
{{- $token := get (dict "admission" (list "admission" "ADMISSION") "accounting" (list "metrics" "TELEMETRY") "view" (list "metrics" "TELEMETRY")) $name }}
{{- $models := and (eq $name "topology") $.Values.topology.models }}
{{- $annotations := dict "tonnage.io/settings" $checksum }}
{{- if eq $name "scheduler" }}
{{- $_ := set $annotations "tonnage.io/profile" (include "tonnage.kubeSchedulerConfig" $ | sha256sum) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tonnage.metadata" (list $ (printf "tonnage-%s" $name)) | nindent 2 }}
spec:
  replicas: {{ $workload.replicas }}
  {{- include "tonnage.strategy" (list $ $name) | nindent 2 }}
  selector:
    matchLabels:
      {{- include "tonnage.selector" $name | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tonnage.podLabels" (list $ $name) | nindent 8 }}
      annotations: {{ merge $annotations $workload.podAnnotations | toJson }}
    spec:
      {{- include "tonnage.podSpec" (list $ $name) | nindent 6 }}
      {{- if $hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - {{ include "tonnage.container" (list $ $name) | indent 10 | trim }}
            {{- if $mayLackUser }}
            {{- range list "user" "password" }}
            - name: TONNAGE_NATS__{{ upper . }}
              valueFrom:
                secretKeyRef: {name: tonnage-nats-{{ $name }}, key: {{ . }}, optional: true}
            {{- end }}
            {{- else }}
            - name: TONNAGE_NATS__USER
              valueFrom:
                secretKeyRef: {name: tonnage-nats-{{ $name }}, key: user}
            - {name: TONNAGE_NATS__PASSWORD_FILE, value: /etc/tonnage-nats/password}
            {{- end }}
            {{- if $ownTelemetryPort }}
            - {name: TONNAGE_TELEMETRY__LISTEN, value: "0.0.0.0:9397"}
            {{- end }}
            {{- with $token }}
            - {name: TONNAGE_{{ last . }}__TOKEN_FILE, value: /etc/tonnage-token/token}
            {{- end }}
            {{- if eq $name "scheduler" }}
            {{- /* Only accounting's writer exports HAMi's gauges, so that sums count each card once. */}}
            - {name: TONNAGE_TELEMETRY__CARD_METRICS, value: "false"}
            {{- end }}
          ports:
            - {name: telemetry, containerPort: {{ if $ownTelemetryPort }}9397{{ else }}9395{{ end }}}
            {{- if or $https (and (eq $name "topology") $.Values.topology.service) }}
            - {name: {{ ternary "https" "http" $https }}, containerPort: {{ (get $settings $name).listen | splitList ":" | last }}}
            {{- end }}
            {{- if and (eq $name "scheduler") ($.Values.autoscaler).enabled }}
            - {name: autoscaler, containerPort: 9446}
            {{- end }}
          {{- if $https }}
          {{- /* Callers keep dialling a pod for a moment after it leaves its Service. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          {{- include "tonnage.confined" . | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/tonnage, readOnly: true}
            {{- if not $mayLackUser }}
            - {name: nats-user, mountPath: /etc/tonnage-nats, readOnly: true}
            {{- end }}
            {{- if $settings.nats.caFile }}
            - {name: trust, mountPath: /etc/tonnage-trust, readOnly: true}
            {{- end }}
            {{- if $https }}
            - {name: tls, mountPath: /etc/tonnage-tls, readOnly: true}
            {{- end }}
            {{- if $token }}
            - {name: caller-token, mountPath: /etc/tonnage-token, readOnly: true}
            {{- end }}
            {{- if $models }}
            - {name: models, mountPath: /etc/tonnage-models, readOnly: true}
            {{- end }}
            {{- range ternary $.Values.topology.volumeMounts list (eq $name "topology") }}
            - {{ toJson . }}
            {{- end }}
        {{- if eq $name "scheduler" }}
        - {{ include "tonnage.kubeSchedulerContainer" $ | indent 10 | trim }}
        {{- end }}
      volumes:
        - {name: settings, configMap: {name: tonnage-settings}}
        {{- if not $mayLackUser }}
        - {name: nats-user, secret: {secretName: tonnage-nats-{{ $name }}, defaultMode: 0440}}
        {{- end }}
        {{- if $settings.nats.caFile }}
        - {name: trust, configMap: {name: tonnage-trust, items: [{key: nats.crt, path: ca.crt}]}}
        {{- end }}
        {{- if $https }}
        - {name: tls, secret: {secretName: tonnage-{{ $name }}-tls, defaultMode: 0440}}
        {{- end }}
        {{- with $token }}
        - {name: caller-token, secret: {secretName: tonnage-{{ first . }}-token, defaultMode: 0440}}
        {{- end }}
        {{- if $models }}
        - {name: models, configMap: {name: tonnage-models}}
        {{- end }}
        {{- if eq $name "scheduler" }}
        - {name: kube-scheduler, configMap: {name: tonnage-kube-scheduler}}
        {{- end }}
        {{- range ternary $.Values.topology.volumes list (eq $name "topology") }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
