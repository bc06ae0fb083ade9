# Step 1: `first` takes one of the local stack's eight cards, and the gang `train` needs all of them.
apiVersion: v1
kind: Pod
metadata:
  name: first
  labels: {step: "1"}
spec:
  activeDeadlineSeconds: 3600
  containers:
  - name: app
    image: app
    resources:
      limits: {nvidia.com/gpu: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {step: "1"}
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
      annotations: {tonnage.io/gang-size: "2"}
    spec:
      restartPolicy: Never
      containers:
      - name: worker
        image: trainer
        resources:
          limits: {nvidia.com/gpu: 4}
---
# Step 2: both pods fit, but only `short` is sure to end before `first` must.
apiVersion: v1
kind: Pod
metadata:
  name: endless
  labels: {step: "2"}
spec:
  containers:
  - name: app
    image: app
    resources:
      limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: short
  labels: {step: "2"}
spec:
  activeDeadlineSeconds: 600
  containers:
  - name: app
    image: app
    resources:
      limits: {nvidia.com/gpu: 1}
