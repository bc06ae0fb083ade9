{{- /*
The Queue's definition. It is not in crds/, which Helm never upgrades. Helm and Argo CD are told to keep it,
because deleting it would delete every Queue.
*/}}
{{- if (.Values.queues).enabled }}
{{- $definition := .Files.Get "files/generated/queue-crd.yaml" | fromYaml }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $definition.metadata "labels" (include "tonnage.labels" . | fromYaml) }}
{{- $_ := set $definition.metadata "annotations" $keep }}
{{- toYaml $definition }}
{{- end }}
