{{- /* The renewer, which makes and renews certificates, passwords and tokens, so that the manifest holds nothing secret or random. */}}
{{- $name := "tonnage-credentials" }}
{{- $verbs := list "get" "list" "watch" "patch" }}
{{- $webhooks := list "validatingwebhookconfigurations" }}
{{- if not .Values.certificates.certManager.enabled }}{{ $webhooks = prepend $webhooks "mutatingwebhookconfigurations" }}{{ end }}
{{- $cluster := list (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" $webhooks "resourceNames" (list "tonnage") "verbs" $verbs) }}
{{- if (include "tonnage.credentials" . | fromJson).servers.view }}
  {{- $apiService := (.Files.Get "files/generated/view.yaml" | fromYaml).apiService.metadata.name }}
  {{- $cluster = append $cluster (dict "apiGroups" (list "apiregistration.k8s.io") "resources" (list "apiservices") "resourceNames" (list $apiService) "verbs" $verbs) }}
{{- end }}
{{- $grant := dict "root" . "name" $name "subjects" (list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace)) }}
{{- $tokens := include "tonnage.givenTokens" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tonnage.metadata" (list . $name) | nindent 2 }}
{{- include "tonnage.grant" (merge (dict "kind" "ClusterRole" "rules" $cluster) $grant) }}
{{- include "tonnage.grant" (merge (dict "kind" "Role" "rules" (include "tonnage.credentialsRules" (list . $verbs) | fromYamlArray)) $grant) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tonnage.metadata" (list . $name) | nindent 2 }}
spec:
  {{- /* No running pod depends on the renewer. Its old pod goes first, or two with different values would undo each other's work. */}}
  replicas: 1
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels:
      {{- include "tonnage.selector" "credentials" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tonnage.podLabels" (list . "credentials") | nindent 8 }}
      annotations: {{ merge (dict "tonnage.io/settings" (sha256sum $tokens)) ((.Values.credentials).podAnnotations | default dict) | toJson }}
    spec:
      {{- include "tonnage.credentialsPod" (list . $name) | nindent 6 }}
      containers:
        - {{ include "tonnage.credentialsContainer" (list . (list "--listen=0.0.0.0:9395" "renew")) | indent 10 | trim }}
          {{- with fromJson $tokens }}
          env:
            {{- range $token, $_ := . }}
            - name: GIVEN_TOKEN_{{ upper $token }}
              valueFrom:
                secretKeyRef: {name: tonnage-given-tokens, key: {{ $token }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: telemetry, containerPort: 9395}
          startupProbe:
            httpGet: {path: /healthz, port: telemetry}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: telemetry}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: telemetry}
            periodSeconds: 5
            timeoutSeconds: 5
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tonnage.metadata" (list . $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tonnage.selector" "credentials" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: telemetry}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
