{{- /* The highest value that a class outside Kubernetes' own may have. GKE allows those only in kube-system. */}}
{{- $value := 1000000000 }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: tonnage-services
  labels:
    {{- include "tonnage.labels" . | nindent 4 }}
value: {{ $value }}
{{- /* A successor is created while the pod that it replaces still holds its resources, and must wait for those. */}}
preemptionPolicy: Never
description: Tonnage's services and NATS. They are first in line and cannot be preempted by users' pods, but evict nobody.
{{- if .Values.agent.enabled }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: tonnage-agent
  labels:
    {{- include "tonnage.labels" . | nindent 4 }}
value: {{ $value }}
preemptionPolicy: PreemptLowerPriority
description: Tonnage's device plugin. A node's cards are useless without it, so it may make room for itself.
{{- end }}
