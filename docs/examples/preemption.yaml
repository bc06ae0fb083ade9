# `backfill` takes all eight cards of the local stack, in halves. Scale `serving` up, and it takes one back.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: backfill}
value: -10
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: serving}
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: backfill}
spec:
  replicas: 16
  selector:
    matchLabels: {app: backfill}
  template:
    metadata:
      labels: {app: backfill}
    spec:
      priorityClassName: backfill
      containers:
      - name: app
        image: batch
        resources:
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem-percentage: 50}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: serving}
spec:
  replicas: 0
  selector:
    matchLabels: {app: serving}
  template:
    metadata:
      labels: {app: serving}
    spec:
      priorityClassName: serving
      containers:
      - name: app
        image: model
        resources:
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 10000}
