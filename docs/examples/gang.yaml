# Four workers with two whole cards each: all or none, under one spine switch, and one leaf if they can be.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completions: 4
  parallelism: 4
  completionMode: Indexed
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: train
      annotations:
        tonnage.io/gang-size: "4"
        tonnage.io/required-topology: fabric.topograph.run/tier-1
        tonnage.io/preferred-topology: fabric.topograph.run/tier-0
    spec:
      restartPolicy: Never
      containers:
      - name: worker
        image: trainer
        resources:
          limits: {nvidia.com/gpu: 2}
