"""Kubernetes' own rules for a pod, as pure code: those of the API server at creation, and kube-scheduler's."""
