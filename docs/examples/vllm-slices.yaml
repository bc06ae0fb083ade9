# Four vLLM replicas on 12,000 MiB each, which is all of the namespace's quota.
apiVersion: v1
kind: ResourceQuota
metadata: {name: gpu}
spec:
  hard: {limits.nvidia.com/gpumem: 48000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vllm}
spec:
  replicas: 4
  strategy:
    # There is no quota for a fifth replica, so an old one must end first.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      containers:
      - name: vllm
        image: vllm/vllm-openai
        command: [vllm, serve, Qwen/Qwen2.5-1.5B-Instruct, --max-model-len=8192, --gpu-memory-utilization=0.85]
        ports:
        - containerPort: 8000
        readinessProbe:
          httpGet: {path: /health, port: 8000}
        resources:
          requests: {cpu: 2, memory: 8Gi}
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 12000, nvidia.com/gpucores: 50}
