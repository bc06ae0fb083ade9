# A launcher without a card, and four workers with two each. The operator needs --gang-scheduling=volcano.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: mpi}
spec:
  slotsPerWorker: 2
  runPolicy: {cleanPodPolicy: Running}
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: launcher
            image: trainer
            command: [mpirun, --allow-run-as-root, -np, "8", python, train.py]
            resources:
              requests: {cpu: 1, memory: 2Gi}
    Worker:
      replicas: 4
      template:
        spec:
          containers:
          - name: worker
            image: trainer
            resources:
              requests: {cpu: 8, memory: 32Gi}
              limits: {nvidia.com/gpu: 2}
