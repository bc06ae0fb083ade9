# Do not edit: `make chart` writes this from tonnage.vendors.
commonAnnotations: [hami.io/bind-phase, hami.io/bind-time, hami.io/vgpu-node, hami.io/vgpu-time, tonnage.io/earmark,
  tonnage.io/gang-earmark, tonnage.io/gang-eviction, tonnage.io/gang-member, tonnage.io/gang-owners, tonnage.io/gang-seat,
  tonnage.io/granted-scope, tonnage.io/idle-since, tonnage.io/possible-cards]
sections:
  nvidia:
    vendors:
    - name: NVIDIA
      resources: ['${resourceCountName}', '${resourceMemoryName}', '${resourceMemoryPercentageName}', '${resourceCoreName}',
        '${resourcePriorityName}']
      annotations: [hami.io/vgpu-devices-allocated, hami.io/vgpu-devices-to-allocate, hami.io/vgpu-mig-allocations]
    defaults: {resourceCountName: nvidia.com/gpu, resourceMemoryName: nvidia.com/gpumem, resourceMemoryPercentageName: nvidia.com/gpumem-percentage,
      resourceCoreName: nvidia.com/gpucores, resourcePriorityName: nvidia.com/priority}
  amd:
    vendors:
    - name: AMD
      resources: ['${resourceCountName}', '${resourceMemoryName}', '${resourceCoreName}']
      annotations: [hami.io/amd-devices-allocated, hami.io/amd-devices-to-allocate]
    defaults: {resourceCountName: amd.com/gpu, resourceMemoryName: amd.com/gpumem, resourceCoreName: amd.com/gpucores}
  awsneuron:
    vendors:
    - name: AWSNeuron
      resources: ['${resourceCountName}', '${resourceCoreName}']
      annotations: [hami.io/aws-neuron-devices-allocated, AWS_NEURON_IDS, NEURON_ALLOC_TIME, NEURON_ALLOCATED, NEURON_RESOURCE_TYPE,
        aws.amazon.com/predicate-node]
    defaults: {resourceCountName: aws.amazon.com/neuron, resourceCoreName: aws.amazon.com/neuroncore}
  biren:
    vendors:
    - name: Biren
      resources: ['${resourceCountName}']
      annotations: [hami.io/Biren-devices-allocated, hami.io/Biren-devices-to-allocate]
    defaults: {resourceCountName: birentech.com/gpu}
  cambricon:
    vendors:
    - name: MLU
      resources: ['${resourceCountName}', '${resourceMemoryName}', '${resourceCoreName}']
      annotations: [hami.io/cambricon-mlu-devices-allocated, hami.io/cambricon-mlu-devices-to-allocate, CAMBRICON_DSMLU_ASSIGNED,
        CAMBRICON_DSMLU_PROFILE]
    defaults: {resourceCountName: cambricon.com/vmlu, resourceMemoryName: cambricon.com/mlu.smlu.vmemory, resourceCoreName: cambricon.com/mlu.smlu.vcore}
  enflame:
    vendors:
    - name: GCU
      resources: ['${resourceNameGCU}']
      annotations: [hami.io/enflame-gcu-devices-allocated, hami.io/enflame-gcu-devices-to-allocate]
    - name: Enflame
      resources: ['${resourceNameDRSGCU}', '${resourceNameGCUMemory}', '${resourceNameGCUCore}']
      annotations: [hami.io/enflame-vgpu-devices-allocated, enflame.com/gcu-assigned, enflame.com/gcu-assigned-id,
        enflame.com/gcu-assigned-index, enflame.com/gcu-assigned-minor, enflame.com/gcu-assigned-time, enflame.com/gcu-request-size,
        assigned-containers]
    defaults: {resourceNameGCU: enflame.com/gcu, resourceNameDRSGCU: enflame.com/drs-gcu, resourceNameGCUMemory: enflame.com/gcu-memory,
      resourceNameGCUCore: enflame.com/gcu-core}
  hygon:
    vendors:
    - name: DCU
      resources: ['${resourceCountName}', '${resourceMemoryName}', '${resourceCoreName}']
      annotations: [hami.io/dcu-devices-allocated, hami.io/dcu-devices-to-allocate]
    defaults: {resourceCountName: hygon.com/dcunum, resourceMemoryName: hygon.com/dcumem, resourceCoreName: hygon.com/dcucores}
  iluvatars:
    vendors:
    - name: ${commonWord}
      resources: ['${resourceCountName}', '${resourceMemoryName}', '${resourceCoreName}']
      annotations: ['hami.io/${commonWord}-devices-allocated', 'hami.io/${commonWord}-devices-to-allocate']
    defaults: {commonWord: '', resourceCountName: '', resourceMemoryName: '', resourceCoreName: ''}
    configs:
    - {commonWord: MR-V100, resourceCountName: iluvatar.ai/MR-V100-vgpu, resourceMemoryName: iluvatar.ai/MR-V100.vMem,
      resourceCoreName: iluvatar.ai/MR-V100.vCore}
    - {commonWord: MR-V50, resourceCountName: iluvatar.ai/MR-V50-vgpu, resourceMemoryName: iluvatar.ai/MR-V50.vMem,
      resourceCoreName: iluvatar.ai/MR-V50.vCore}
    - {commonWord: BI-V150, resourceCountName: iluvatar.ai/BI-V150-vgpu, resourceMemoryName: iluvatar.ai/BI-V150.vMem,
      resourceCoreName: iluvatar.ai/BI-V150.vCore}
    - {commonWord: BI-V100, resourceCountName: iluvatar.ai/BI-V100-vgpu, resourceMemoryName: iluvatar.ai/BI-V100.vMem,
      resourceCoreName: iluvatar.ai/BI-V100.vCore}
  kunlun:
    vendors:
    - name: kunlun
      resources: ['${resourceCountName}']
      annotations: [hami.io/kunlun-allocated, BAIDU_COM_DEVICE_IDX]
    - name: XPU
      resources: ['${resourceVCountName}', '${resourceVMemoryName}']
      annotations: [hami.io/xpu-devices-allocated, hami.io/xpu-devices-to-allocate]
    defaults: {resourceCountName: kunlunxin.com/xpu, resourceVCountName: kunlunxin.com/vxpu, resourceVMemoryName: kunlunxin.com/vxpu-memory}
  metax:
    vendors:
    - name: Metax-GPU
      resources: ['${resourceCountName}']
      annotations: [hami.io/metax-gpu-devices-allocated, hami.io/metax-gpu-devices-to-allocate]
    - name: Metax-SGPU
      resources: ['${resourceVCountName}', '${resourceVMemoryName}', '${resourceVCoreName}']
      annotations: [hami.io/metax-sgpu-devices-allocated, hami.io/metax-sgpu-devices-to-allocate, metax-tech.com/gpu-devices-allocated,
        metax-tech.com/predicate-time]
    defaults: {resourceCountName: metax-tech.com/gpu, resourceVCountName: metax-tech.com/sgpu, resourceVMemoryName: metax-tech.com/vmemory,
      resourceVCoreName: metax-tech.com/vcore}
  mthreads:
    vendors:
    - name: Mthreads
      resources: ['${resourceCountName}', '${resourceMemoryName}', '${resourceCoreName}']
      annotations: [hami.io/mthreads-vgpu-devices-allocated, mthreads.com/gpu-index, mthreads.com/predicate-node,
        mthreads.com/predicate-time]
    defaults: {resourceCountName: mthreads.com/vgpu, resourceMemoryName: mthreads.com/sgpu-memory, resourceCoreName: mthreads.com/sgpu-core}
  vastai:
    vendors:
    - name: Vastai
      resources: ['${resourceCountName}']
      annotations: [hami.io/Vastai-devices-allocated, hami.io/Vastai-devices-to-allocate]
    defaults: {resourceCountName: vastaitech.com/va}
  vnpus:
    vendors:
    - name: ${commonWord}
      resources: ['${resourceName}', '${resourceMemoryName}', '${resourceCoreName}']
      annotations: ['hami.io/${commonWord}-devices-allocated', 'hami.io/${commonWord}-devices-to-allocate', 'huawei.com/${commonWord}',
        predicate-time]
    defaults: {commonWord: '', resourceName: '', resourceMemoryName: '', resourceCoreName: ''}
    configs:
    - {commonWord: Ascend910A, resourceName: huawei.com/Ascend910A, resourceMemoryName: huawei.com/Ascend910A-memory,
      resourceCoreName: huawei.com/Ascend910A-core}
    - {commonWord: Ascend910B2, resourceName: huawei.com/Ascend910B2, resourceMemoryName: huawei.com/Ascend910B2-memory,
      resourceCoreName: huawei.com/Ascend910B2-core}
    - {commonWord: Ascend910B3, resourceName: huawei.com/Ascend910B3, resourceMemoryName: huawei.com/Ascend910B3-memory,
      resourceCoreName: huawei.com/Ascend910B3-core}
    - {commonWord: Ascend910B4, resourceName: huawei.com/Ascend910B4, resourceMemoryName: huawei.com/Ascend910B4-memory,
      resourceCoreName: huawei.com/Ascend910B4-core}
    - {commonWord: Ascend910B4-1, resourceName: huawei.com/Ascend910B4-1, resourceMemoryName: huawei.com/Ascend910B4-1-memory,
      resourceCoreName: huawei.com/Ascend910B4-1-core}
    - {commonWord: Ascend910C, resourceName: huawei.com/Ascend910C, resourceMemoryName: huawei.com/Ascend910C-memory,
      resourceCoreName: huawei.com/Ascend910C-core}
    - {commonWord: Ascend310P, resourceName: huawei.com/Ascend310P, resourceMemoryName: huawei.com/Ascend310P-memory,
      resourceCoreName: huawei.com/Ascend310P-core}
custom:
  vendors:
  - name: ${name}
    resources: ['${resourceCountName}', '${resourceMemoryName}', '${resourceCoreName}']
    annotations: ['${allocatedKey}', '${toAllocateKey}']
  defaults: {name: '', resourceCountName: '', resourceMemoryName: '', resourceCoreName: '', allocatedKey: 'hami.io/${name}-devices-allocated',
    toAllocateKey: 'hami.io/${name}-devices-to-allocate'}
