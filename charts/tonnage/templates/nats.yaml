{{/* The bundled NATS servers' nats.conf. */}}
{{- define "tonnage.natsConfig" -}}
server_name: $POD_NAME
{{- /* In Go, and so in NATS, this address takes IPv6 connections as well. */}}
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
pid_file: "/var/run/nats/pid"
tls {cert_file: "/etc/nats-tls/tls.crt", key_file: "/etc/nats-tls/tls.key"}
jetstream {store_dir: "/var/lib/nats", max_memory_store: 64MB}
{{- if gt (int .Values.nats.replicas) 1 }}
cluster {
  name: tonnage
  listen: "0.0.0.0:6222"
  # Clients would be told the pods' addresses, which the certificate does not name.
  no_advertise: true
  tls {cert_file: "/etc/nats-tls/tls.crt", key_file: "/etc/nats-tls/tls.key", ca_file: "/etc/nats-tls/ca.crt"}
  include "../nats-passwords/routes.conf"
}
{{- end }}
include "accounts.conf"
{{- end }}

{{- if not .Values.nats.external.url }}
{{- $clustered := gt (int .Values.nats.replicas) 1 }}
{{- /* A file sees only the variables that it includes itself. Unlike the environment, they can be reloaded. */}}
{{- /* After an upgrade, a server may start before the renewer has added the view's password. No password has this hash. */}}
{{- $accounts := printf "PASSWORD_VIEW: \"$2a$04$none\"\ninclude \"../nats-passwords/users.conf\"\n%s" (.Files.Get "files/accounts.conf") }}
{{- $files := dict "nats.conf" (printf "%s\n" (include "tonnage.natsConfig" .)) "accounts.conf" $accounts }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-nats") | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-nats") | nindent 2 }}
data:
  {{- toYaml $files | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-nats") | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  {{- if not $clustered }}
  {{- /* There is no other server to prefer. Kubernetes also calls a pod unready when only its kubelet is down. */}}
  publishNotReadyAddresses: true
  {{- end }}
  selector:
    {{- include "tonnage.selector" "nats" | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: client, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-nats-peers") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tonnage.selector" "nats" | nindent 4 }}
  ports:
    - {name: route, port: 6222, targetPort: route, appProtocol: tcp}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tonnage.metadata" (list . "tonnage-nats") | nindent 2 }}
spec:
  replicas: {{ .Values.nats.replicas }}
  serviceName: tonnage-nats-peers
  podManagementPolicy: Parallel
  {{- /* Time for a restarted server to catch up before the next one goes. */}}
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "tonnage.selector" "nats" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tonnage.podLabels" (list . "nats") | nindent 8 }}
      {{- /* Accounting may delete it by force only if no volume or peer could end up with two servers of one name. */}}
      {{- $replaceable := not (or $clustered .Values.nats.storage.persistent) | toString }}
      annotations: {{ merge (dict "tonnage.io/settings" (toJson $files | sha256sum) "tonnage.io/replaceable" $replaceable) .Values.nats.podAnnotations | toJson }}
    spec:
      {{- include "tonnage.podSpec" (list . "nats") | nindent 6 }}
      shareProcessNamespace: true
      containers:
        - name: nats
          image: {{ toJson .Values.nats.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [nats-server]
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- range .Values.nats.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          resources: {{ toJson .Values.nats.resources }}
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "tonnage.confined" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            - {name: nats-passwords, mountPath: /etc/nats-passwords, readOnly: true}
            - {name: run, mountPath: /var/run/nats}
            - {name: data, mountPath: /var/lib/nats}
        - name: reloader
          image: {{ toJson .Values.nats.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, -c, {{ .Files.Get "files/reload-nats.sh" | toJson }}, reload-nats]
          args: [/var/run/nats/pid, /etc/nats-tls/tls.crt, /etc/nats-tls/ca.crt, /etc/nats-passwords/users.conf, /etc/nats-passwords/routes.conf]
          resources:
            requests: {cpu: 5m, memory: 8Mi}
            limits: {memory: 32Mi}
          {{- include "tonnage.confined" . | nindent 10 }}
          volumeMounts:
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            - {name: nats-passwords, mountPath: /etc/nats-passwords, readOnly: true}
            - {name: run, mountPath: /var/run/nats, readOnly: true}
      volumes:
        - {name: config, configMap: {name: tonnage-nats}}
        - {name: tls, secret: {secretName: tonnage-nats-tls, defaultMode: 0440}}
        - {name: nats-passwords, secret: {secretName: tonnage-nats-passwords, defaultMode: 0440}}
        - {name: run, emptyDir: {}}
        {{- if not .Values.nats.storage.persistent }}
        - {name: data, emptyDir: {sizeLimit: {{ toJson .Values.nats.storage.size }}}}
        {{- end }}
  {{- if .Values.nats.storage.persistent }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nats.storage.className }}
        storageClassName: {{ toJson . }}
        {{- end }}
        resources:
          requests: {storage: {{ toJson .Values.nats.storage.size }}}
  {{- end }}
{{- end }}
