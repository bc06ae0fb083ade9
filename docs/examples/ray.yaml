# A head without a card, and four workers with two each. KubeRay needs --batch-scheduler=scheduler-plugins.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
  labels:
    ray.io/gang-scheduling-enabled: "true"
spec:
  headGroupSpec:
    template:
      spec:
        containers:
        - name: head
          image: rayproject/ray:2.50.0
          resources:
            limits: {cpu: 2, memory: 8Gi}
  workerGroupSpecs:
  - groupName: gpu
    replicas: 4
    minReplicas: 4
    maxReplicas: 4
    template:
      spec:
        restartPolicy: Never
        containers:
        - name: worker
          image: rayproject/ray:2.50.0-gpu
          resources:
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 2}
