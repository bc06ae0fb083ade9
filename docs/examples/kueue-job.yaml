# Kueue admits the Job, and Tonnage starts its four slices together.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    tonnage.io/gang: "true"
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: trainer
        image: trainer
        resources:
          requests: {cpu: 4, memory: 16Gi}
          limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 16000, nvidia.com/gpucores: 50}
