"""What Kubernetes itself does with a pod, as pure code: at its creation, and in kube-scheduler."""
