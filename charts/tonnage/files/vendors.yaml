# What the templates need to know of each built-in vendor. tests/chart holds it equal to the code.
# `resources` are [setting, default], the count first. `pair` is the X of hami.io/X-devices-{allocated,to-allocate}.
fixed:
  NVIDIA:
    section: nvidia
    resources:
      - [resourceCountName, nvidia.com/gpu]
      - [resourceMemoryName, nvidia.com/gpumem]
      - [resourceMemoryPercentageName, nvidia.com/gpumem-percentage]
      - [resourceCoreName, nvidia.com/gpucores]
      - [resourcePriorityName, nvidia.com/priority]
    pair: vgpu
    annotations: [hami.io/vgpu-mig-allocations]
  AMD:
    section: amd
    resources:
      - [resourceCountName, amd.com/gpu]
      - [resourceMemoryName, amd.com/gpumem]
      - [resourceCoreName, amd.com/gpucores]
    pair: amd
  AWSNeuron:
    section: awsneuron
    resources:
      - [resourceCountName, aws.amazon.com/neuron]
      - [resourceCoreName, aws.amazon.com/neuroncore]
    annotations:
      - hami.io/aws-neuron-devices-allocated
      - AWS_NEURON_IDS
      - NEURON_ALLOC_TIME
      - NEURON_ALLOCATED
      - NEURON_RESOURCE_TYPE
      - aws.amazon.com/predicate-node
  Biren:
    section: biren
    resources:
      - [resourceCountName, birentech.com/gpu]
    pair: Biren
  MLU:
    section: cambricon
    resources:
      - [resourceCountName, cambricon.com/vmlu]
      - [resourceMemoryName, cambricon.com/mlu.smlu.vmemory]
      - [resourceCoreName, cambricon.com/mlu.smlu.vcore]
    pair: cambricon-mlu
    annotations: [CAMBRICON_DSMLU_ASSIGNED, CAMBRICON_DSMLU_PROFILE]
  GCU:
    section: enflame
    resources:
      - [resourceNameGCU, enflame.com/gcu]
    pair: enflame-gcu
  Enflame:
    section: enflame
    resources:
      - [resourceNameDRSGCU, enflame.com/drs-gcu]
      - [resourceNameGCUMemory, enflame.com/gcu-memory]
      - [resourceNameGCUCore, enflame.com/gcu-core]
    annotations:
      - hami.io/enflame-vgpu-devices-allocated
      - enflame.com/gcu-assigned
      - enflame.com/gcu-assigned-id
      - enflame.com/gcu-assigned-index
      - enflame.com/gcu-assigned-minor
      - enflame.com/gcu-assigned-time
      - enflame.com/gcu-request-size
      - assigned-containers
  DCU:
    section: hygon
    resources:
      - [resourceCountName, hygon.com/dcunum]
      - [resourceMemoryName, hygon.com/dcumem]
      - [resourceCoreName, hygon.com/dcucores]
    pair: dcu
  kunlun:
    section: kunlun
    resources:
      - [resourceCountName, kunlunxin.com/xpu]
    annotations: [hami.io/kunlun-allocated, BAIDU_COM_DEVICE_IDX]
  XPU:
    section: kunlun
    resources:
      - [resourceVCountName, kunlunxin.com/vxpu]
      - [resourceVMemoryName, kunlunxin.com/vxpu-memory]
    pair: xpu
  Metax-GPU:
    section: metax
    resources:
      - [resourceCountName, metax-tech.com/gpu]
    pair: metax-gpu
  Metax-SGPU:
    section: metax
    resources:
      - [resourceVCountName, metax-tech.com/sgpu]
      - [resourceVMemoryName, metax-tech.com/vmemory]
      - [resourceVCoreName, metax-tech.com/vcore]
    pair: metax-sgpu
    annotations: [metax-tech.com/gpu-devices-allocated, metax-tech.com/predicate-time]
  Mthreads:
    section: mthreads
    resources:
      - [resourceCountName, mthreads.com/vgpu]
      - [resourceMemoryName, mthreads.com/sgpu-memory]
      - [resourceCoreName, mthreads.com/sgpu-core]
    annotations:
      - hami.io/mthreads-vgpu-devices-allocated
      - mthreads.com/gpu-index
      - mthreads.com/predicate-node
      - mthreads.com/predicate-time
  Vastai:
    section: vastai
    resources:
      - [resourceCountName, vastaitech.com/va]
    pair: Vastai
# The chips of a section whose `configs` are not set.
iluvatars: [MR-V100, MR-V50, BI-V150, BI-V100]
vnpus: [Ascend910A, Ascend910B2, Ascend910B3, Ascend910B4, Ascend910B4-1, Ascend910C, Ascend310P]
# Written on the pods of every vendor.
common:
  - hami.io/vgpu-node
  - hami.io/vgpu-time
  - hami.io/bind-phase
  - hami.io/bind-time
  - tonnage.io/earmark
  - tonnage.io/gang-seat
  - tonnage.io/granted-scope
  - tonnage.io/possible-cards
