# Work for the queues of six-teams.yaml. Apply it step by step, with `-l step=1` and so on.
# Each Job's podFailurePolicy keeps an eviction from counting as a failure.
# With backoffLimitPerIndex, one pod's eviction does not lengthen the wait before the others are created again.
---
# More than the cluster has.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: batch
  labels: {step: "1"}
spec:
  completions: 32
  parallelism: 32
  completionMode: Indexed
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    metadata:
      annotations: {nvidia.com/use-gputype: H100}
    spec:
      restartPolicy: Never
      containers:
      - name: worker
        image: trainer
        resources:
          requests: {cpu: 4, memory: 16Gi}
          limits: {nvidia.com/gpu: 1}
---
# A gang of two whole nodes.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: language
  labels: {step: "2"}
  annotations: {tonnage.io/gang: "true"}
spec:
  completions: 2
  parallelism: 2
  completionMode: Indexed
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    metadata:
      annotations: {nvidia.com/use-gputype: H100}
    spec:
      restartPolicy: Never
      containers:
      - name: worker
        image: trainer
        resources:
          requests: {cpu: 4, memory: 16Gi}
          limits: {nvidia.com/gpu: 8}
---
# Eight half cards, which is what serving has reserved.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
  namespace: serving
  labels: {step: "3"}
spec:
  replicas: 8
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
      annotations: {nvidia.com/use-gputype: H100}
    spec:
      containers:
      - name: app
        image: chat
        resources:
          requests: {cpu: 2, memory: 8Gi}
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem-percentage: 50, nvidia.com/gpucores: 50}
---
# Two more than speech's limit.
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  namespace: speech
  labels: {step: "4"}
spec:
  completions: 8
  parallelism: 8
  completionMode: Indexed
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    metadata:
      annotations: {nvidia.com/use-gputype: H100}
    spec:
      restartPolicy: Never
      containers:
      - name: worker
        image: trainer
        resources:
          requests: {cpu: 4, memory: 16Gi}
          limits: {nvidia.com/gpu: 1}
---
# Its queue keeps it off the H100s.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notebook
  namespace: notebooks
  labels: {step: "4"}
spec:
  replicas: 4
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      containers:
      - name: app
        image: notebook
        resources:
          requests: {cpu: 2, memory: 8Gi}
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem-percentage: 25, nvidia.com/gpucores: 25}
---
# Twice vision's guarantee.
apiVersion: batch/v1
kind: Job
metadata:
  name: segment
  namespace: vision
  labels: {step: "5"}
spec:
  completions: 8
  parallelism: 8
  completionMode: Indexed
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    metadata:
      annotations: {nvidia.com/use-gputype: H100}
    spec:
      restartPolicy: Never
      containers:
      - name: worker
        image: trainer
        resources:
          requests: {cpu: 4, memory: 16Gi}
          limits: {nvidia.com/gpu: 1}
