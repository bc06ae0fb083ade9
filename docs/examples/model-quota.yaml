# The namespace may have 16,000 MiB of A30 cards, so the third replica needs another model.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: a30
  annotations:
    tonnage.io/device-type: A30
spec:
  hard: {limits.nvidia.com/gpumem: 16000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: model}
spec:
  replicas: 3
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels: {app: model}
    spec:
      containers:
      - name: app
        image: model
        resources:
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 8000}
