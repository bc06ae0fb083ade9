{{- /*
The console, behind the administrator's authenticating proxy. It listens on the pod's loopback, and has no credentials
of its own: it asks the view with the token that the proxy passes on.
*/}}
{{- if (.Values.console).enabled }}
{{- $console := .Values.console }}
{{- if not (.Values.view).enabled }}
  {{- fail "console.enabled needs view.enabled, from which the console reads" }}
{{- end }}
{{- if not (hasKey $console "port") }}
  {{- fail "the console's defaults are missing; upgrade with --reset-then-reuse-values in place of --reuse-values" }}
{{- end }}
{{- if not ($console.proxy).image }}
  {{- fail "console.enabled needs console.proxy, the container of an authenticating proxy, with at least its image" }}
{{- end }}
{{- /* Key by key, because `merge` would take the user's `false` for no value. */}}
{{- $proxy := include "tonnage.confined" . | fromYaml }}
{{- $_ := set $proxy "name" "proxy" }}
{{- $_ := set $proxy "imagePullPolicy" .Values.image.pullPolicy }}
{{- $_ := set $proxy "readinessProbe" (dict "tcpSocket" (dict "port" $console.port)) }}
{{- range $key, $value := $console.proxy }}{{ $_ := set $proxy $key $value }}{{ end }}
{{- $metadata := include "tonnage.metadata" (list . "tonnage-console") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "tonnage.selector" "console" | nindent 4 }}
  ports:
    - {name: proxy, port: {{ $console.port }}, targetPort: {{ $console.port }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: {{ $console.replicas }}
  {{- include "tonnage.strategy" (list . "console") | nindent 2 }}
  selector:
    matchLabels:
      {{- include "tonnage.selector" "console" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tonnage.podLabels" (list . "console") | nindent 8 }}
      annotations: {{ merge (dict "tonnage.io/settings" (include "tonnage.settingsFiles" . | sha256sum)) $console.podAnnotations | toJson }}
    spec:
      {{- include "tonnage.podSpec" (list . "console") | nindent 6 }}
      containers:
        - {{ include "tonnage.container" (list . "console") | indent 10 | trim }}
            - {name: TONNAGE_CONSOLE__CA_FILE, value: /etc/tonnage-cluster/ca.crt}
          ports:
            - {name: telemetry, containerPort: 9395}
          {{- include "tonnage.confined" . | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/tonnage, readOnly: true}
            - {name: cluster-ca, mountPath: /etc/tonnage-cluster, readOnly: true}
        - {{ toJson $proxy }}
      volumes:
        - {name: settings, configMap: {name: tonnage-settings}}
        - {name: cluster-ca, configMap: {name: kube-root-ca.crt}}
        {{- range $console.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
