# Merge this into Kueue's own configuration. It is not for kubectl.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations:
  frameworks: [batch/job, pod]
resources:
  # A pod states memory and cores for each card, so a queue has to count them times the cards.
  transformations:
  - input: nvidia.com/gpumem
    multiplyBy: nvidia.com/gpu
    strategy: Replace
    outputs: {nvidia.com/total-gpumem: 1}
  - input: nvidia.com/gpucores
    multiplyBy: nvidia.com/gpu
    strategy: Replace
    outputs: {nvidia.com/total-gpucores: 1}
