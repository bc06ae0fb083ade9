# Do not edit: `make chart` writes this from tonnage.runtime.settings.
accounting: {listen: '127.0.0.1:9440', leaseNamespace: tonnage, leaseName: tonnage-accounting, leaseSeconds: 8,
  settleAfterSeconds: 10, auditSeconds: 300, streamReplicas: 1, failover: false}
scheduler:
  listen: 127.0.0.1:9444
  name: tonnage-scheduler
  nodePolicy: binpack
  gpuPolicy: spread
  holdSeconds: 30
  lockWaitSeconds: 30
  bindTimeoutSeconds: 120
  autoscalerListen: ''
  templateLabels: {}
preemption: {enabled: false, waitSeconds: 900, minRuntimeSeconds: 0}
queues: {enabled: false, halfLifeSeconds: 86400, defragment: false}
admission:
  listen: 127.0.0.1:9443
  certFile: ''
  keyFile: ''
  tokenFile: ''
  overQuota: deny
  overwriteDefaultScheduler: true
  schedulerAliases: [hami-scheduler]
  ignoreNamespaces: []
  systemNamespaces: [kube-system, gpu-operator, nvidia-gpu-operator]
  otherCardResources: []
agent:
  listen: 127.0.0.1:9441
  nodeName: ''
  pluginDir: /var/lib/kubelet/device-plugins
  podResourcesDir: ''
  cgroupDir: /sys/fs/cgroup
  hookPath: /usr/local
  libraryFile: libvgpu.so
  lockDir: /tmp/vgpulock
  inventoryFile: ''
  nodeConfigFile: ''
  rescanSeconds: 5
  maxFailedScans: 60
  ignoredXids: [13, 31, 43, 45, 68, 109]
  filterDevices:
    uuid: []
    index: []
  preConfiguredDeviceMemory: 0
  deviceListStrategy: auto
  cdiSpecDirs: [/etc/cdi, /var/run/cdi]
  passDeviceSpecs: false
  devDir: /dev
  driverDir: ''
  driverFeatures: []
  imexChannels: []
  runtimeClassName: ''
  moveToOperatorRuntime: false
  enforcement: hami-core
  deviceSplitCount: 10
  deviceMemoryScaling: 1
  deviceCoreScaling: 1
  enableNumaTopology: false
  disableCoreLimit: false
  libCudaLogLevel: null
  sampleSeconds: 5
  feedback: true
  legacyMetrics: false
  reportSeconds: 30
  idleSeconds: 1800
  refitUrl: ''
  refitCaFile: ''
  refitTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
topology:
  listen: 127.0.0.1:49021
  leaseNamespace: tonnage
  leaseName: tonnage-topology
  leaseSeconds: 20
  provider: ''
  providerParams: {}
  engine: k8s
  engineParams: {}
  engines: [graph, k8s, nfd, slinky, slurm]
  aggregationSeconds: 1
  maxWaitSeconds: 10
  rediscoverSeconds: 300
  maxRemovalShare: 0.25
  removalFloor: 2
  modelsDir: ''
  ibnetdiscoverCommand: []
  nfdNamespace: node-feature-discovery
  slinkyNamespaces: []
  slinkyDynamicNodes: true
  slurmConfigFile: ''
  slurmReconfigureCommand: []
view:
  listen: 127.0.0.1:9447
  certFile: ''
  keyFile: ''
  leaseNamespace: tonnage
  leaseName: tonnage-view
  leaseSeconds: 15
  usageSeconds: 15
  agentAccounts: [tonnage/tonnage-agent]
  anyNodeReporters: []
