{{/* What the pods of services/tonnage_credentials share: the renewer (credentials.yaml) and the hooks (_hook.tpl). */}}

{{/* As JSON, the credentials that the installation needs. `Spec` in tonnage_credentials.core.model describes it. */}}
{{- define "tonnage.credentials" -}}
{{- $namespace := .Release.Namespace }}
{{- $external := .Values.nats.external }}
{{- if and (not $external.url) (or $external.existingSecrets $external.ca) }}
  {{- fail "nats.external.existingSecrets and nats.external.ca need nats.external.url" }}
{{- end }}
{{- $names := list }}
{{- if not .Values.certificates.certManager.enabled }}
  {{- $names = include "tonnage.httpsServices" . | splitList " " }}
{{- end }}
{{- $servers := dict }}
{{- range ternary $names (append $names "nats") (not (empty $external.url)) }}
  {{- /* localhost is for a port-forward. */}}
  {{- $_ := set $servers . (list (printf "tonnage-%s.%s.svc" . $namespace) "localhost") }}
{{- end }}
{{- $users := list "accounting" "scheduler" "admission" "refit" "topology" "view" "reader" "operator" }}
{{- $nats := dict "url" (include "tonnage.natsUrl" .) "users" (ternary list $users (eq $external.existingSecrets true)) "ca" $external.ca }}
{{- if not $external.url }}
  {{- $peers := printf "tonnage-nats-peers.%s.svc" $namespace }}
  {{- $_ := set $servers "nats" (append $servers.nats (printf "*.%s" $peers)) }}
  {{- $routes := list }}
  {{- range until 3 }}{{ $routes = append $routes (printf "tonnage-nats-%d.%s:6222" . $peers) }}{{ end }}
  {{- $_ := set $nats "routes" $routes }}
  {{- $_ := set $nats "users" (append $users "route") }}
  {{- $_ := set $nats "pods" "app.kubernetes.io/name=tonnage,app.kubernetes.io/component=nats" }}
{{- end }}
{{- toJson (dict "namespace" $namespace "days" (int .Values.certificates.days) "servers" $servers "nats" $nats) }}
{{- end }}

{{/* (root, verbs): the rules of the renewer's or the handover's Role, with those verbs on the objects that hold credentials. */}}
{{- define "tonnage.credentialsRules" -}}
{{- $spec := include "tonnage.credentials" (first .) | fromJson }}
{{- $secrets := list "tonnage-admission-token" "tonnage-metrics-token" }}
{{- if $spec.servers }}{{ $secrets = append $secrets "tonnage-ca" }}{{ end }}
{{- if $spec.servers.nats }}{{ $secrets = append $secrets "tonnage-nats-passwords" }}{{ end }}
{{- range $name, $_ := $spec.servers }}{{ $secrets = append $secrets (printf "tonnage-%s-tls" $name) }}{{ end }}
{{- range $spec.nats.users }}{{ $secrets = append $secrets (printf "tonnage-nats-%s" .) }}{{ end }}
{{- /* OpenShift lets only those who may delete an object give it an owner. */}}
{{- $verbs := append (last .) "delete" | toJson -}}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ sortAlpha $secrets | toJson }}, verbs: {{ $verbs }}}
- {apiGroups: [""], resources: [configmaps], resourceNames: [tonnage-trust], verbs: {{ $verbs }}}
{{- /* RBAC cannot limit `create` to names. */}}
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [create]}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [tonnage-admission], verbs: [get]}
{{- end }}

{{/* As JSON, the entries of `tokens` that are set. An upgrade with --reuse-values may have no `tokens` at all. */}}
{{- define "tonnage.givenTokens" -}}
{{- $given := dict }}
{{- range $name, $token := .Values.tokens | default dict }}{{ if $token }}{{ $_ := set $given $name $token }}{{ end }}{{ end }}
{{- toJson $given }}
{{- end }}

{{/*
(root, account): the spec of any of these pods, without containers. The pod may run wherever admission may, so that values written
for a chart without this pod still place it.
*/}}
{{- define "tonnage.credentialsPod" -}}
{{- $pod := omit (include "tonnage.podSpec" (list (first .) "admission") | fromYaml) "topologySpreadConstraints" }}
{{- $_ := set $pod "affinity" (pick ($pod.affinity | default dict) "nodeAffinity") }}
{{- toYaml (set $pod "serviceAccountName" (last .)) }}
{{- end }}

{{/* (root, task and options): the container of any of these pods. */}}
{{- define "tonnage.credentialsContainer" -}}
{{- $root := first . }}
{{- /* Kubernetes would take `$(NAME)` in an argument for a variable. */}}
{{- $spec := include "tonnage.credentials" $root | replace "$" `\u0024` -}}
name: credentials
image: {{ printf "%s:%s" $root.Values.image.repository ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
command: [python, -m, tonnage_credentials]
args: {{ append (last .) $spec | toJson }}
{{- /* The default is repeated here for an upgrade with --reuse-values. */}}
resources: {{ ($root.Values.credentials).resources | default (fromYaml `{requests: {cpu: "0", memory: "0"}, limits: {memory: 256Mi}}`) | toJson }}
{{ include "tonnage.confined" $root }}
{{- end }}
