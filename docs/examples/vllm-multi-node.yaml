# Two copies of one model. Each is a gang of a leader and a worker, with four whole cards in each pod.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: vllm}
spec:
  replicas: 2
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {maxSurge: 0, maxUnavailable: 1}
  leaderWorkerTemplate:
    size: 2
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      spec:
        containers:
        - name: vllm
          image: vllm/vllm-openai
          command: [sh, -c]
          args:
          - >-
            exec vllm serve Qwen/Qwen2.5-32B-Instruct --tensor-parallel-size 4 --pipeline-parallel-size 2
            --nnodes $LWS_GROUP_SIZE --node-rank 0 --master-addr $LWS_LEADER_ADDRESS
          ports:
          - containerPort: 8000
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          resources:
            requests: {cpu: 16, memory: 64Gi}
            limits: {nvidia.com/gpu: 4}
          volumeMounts:
          - {name: shm, mountPath: /dev/shm}
        volumes:
        - {name: shm, emptyDir: {medium: Memory}}
    workerTemplate:
      spec:
        containers:
        - name: vllm
          image: vllm/vllm-openai
          command: [sh, -c]
          args:
          - >-
            exec vllm serve Qwen/Qwen2.5-32B-Instruct --tensor-parallel-size 4 --pipeline-parallel-size 2
            --nnodes $LWS_GROUP_SIZE --node-rank $LWS_WORKER_INDEX --master-addr $LWS_LEADER_ADDRESS --headless
          resources:
            requests: {cpu: 16, memory: 64Gi}
            limits: {nvidia.com/gpu: 4}
          volumeMounts:
          - {name: shm, mountPath: /dev/shm}
        volumes:
        - {name: shm, emptyDir: {medium: Memory}}
