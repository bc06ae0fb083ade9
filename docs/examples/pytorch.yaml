# torchrun on four pods with two whole cards each. If one fails, JobSet makes them all again.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pytorch
  annotations:
    tonnage.io/gang: "true"
spec:
  failurePolicy: {maxRestarts: 3}
  replicatedJobs:
  - name: node
    replicas: 1
    template:
      spec:
        parallelism: 4
        completions: 4
        backoffLimit: 0
        template:
          spec:
            restartPolicy: Never
            containers:
            - name: trainer
              image: trainer
              command: [sh, -c]
              args:
              - >-
                exec torchrun --nnodes 4 --nproc-per-node 2 --node-rank $JOB_COMPLETION_INDEX
                --master-addr pytorch-node-0-0.pytorch --master-port 29500 train.py
              resources:
                requests: {cpu: 8, memory: 32Gi}
                limits: {nvidia.com/gpu: 2}
              volumeMounts:
              - {name: shm, mountPath: /dev/shm}
            volumes:
            - {name: shm, emptyDir: {medium: Memory}}
