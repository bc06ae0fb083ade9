# Two plain pods that Kueue admits as one group. Tonnage reads the gang from the same keys.
apiVersion: v1
kind: Pod
metadata:
  name: evaluate-0
  labels:
    kueue.x-k8s.io/queue-name: research
    kueue.x-k8s.io/pod-group-name: evaluate
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  restartPolicy: Never
  containers:
  - name: evaluator
    image: evaluator
    resources:
      requests: {cpu: 4, memory: 16Gi}
      limits: {nvidia.com/gpu: 2, nvidia.com/gpumem: 16000, nvidia.com/gpucores: 50}
---
apiVersion: v1
kind: Pod
metadata:
  name: evaluate-1
  labels:
    kueue.x-k8s.io/queue-name: research
    kueue.x-k8s.io/pod-group-name: evaluate
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  restartPolicy: Never
  containers:
  - name: evaluator
    image: evaluator
    resources:
      requests: {cpu: 4, memory: 16Gi}
      limits: {nvidia.com/gpu: 2, nvidia.com/gpumem: 16000, nvidia.com/gpucores: 50}
