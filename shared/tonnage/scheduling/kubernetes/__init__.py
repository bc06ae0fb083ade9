"""Kubernetes' own rules for a pod, as pure code: the API server's at creation, and kube-scheduler's."""
