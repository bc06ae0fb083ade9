# docs/reference/helm-values.md describes every value. After a change here, run `make chart`.

image:
  repository: tonnage
  tag: ""  # if empty, the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []
podLabels: {}
# The user and group of every pod but the agent's. 0 leaves them to the platform, as OpenShift needs.
runAsId: 65532

# The services' settings file, without the addresses, paths and credentials that the chart sets.
settings:
  topology:
    # Each engine brings its own RBAC rules, so those that write elsewhere are left out until asked for.
    engines: [k8s, graph, slurm]

# The text of HAMi's device-config.yaml: --set-file deviceConfig=device-config.yaml
deviceConfig: ""

# Each service's pod requests the same CPU, so that in an upgrade on a full cluster any new pod fits where any old pod
# was.
# A kubeClient limit of 0 means the service's own default.
accounting:
  replicas: 2
  kubeClient: {qps: 0, burst: 0}
  resources:
    requests: {cpu: 30m, memory: 128Mi}
    limits: {memory: 2Gi}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

scheduler:
  replicas: 2
  kubeClient: {qps: 0, burst: 0}
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 2Gi}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

kubeScheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # if empty, the cluster's version
  kubeClient: {qps: 200, burst: 400}
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}

admission:
  replicas: 2
  port: 9443
  hostNetwork: false
  resources:
    requests: {cpu: 30m, memory: 128Mi}
    limits: {memory: 512Mi}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

refit:
  replicas: 2
  kubeClient: {qps: 0, burst: 0}
  resources:
    requests: {cpu: 30m, memory: 128Mi}
    limits: {memory: 512Mi}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

# What the commands and the console ask, through the API server. It uses the host's network if admission does.
view:
  enabled: true
  replicas: 2
  port: 0  # if 0, admission's, which the API server is known to reach; on the host's network, 9447
  # If false, only the roles view, edit and admin, and tonnage-viewer itself, let a request through to it.
  admitAuthenticated: true
  kubeClient: {qps: 0, burst: 0}
  resources:
    requests: {cpu: 30m, memory: 128Mi}
    limits: {memory: 2Gi}
  env: []
  # If these three are empty, it runs wherever admission may.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

console:
  enabled: false  # serves the console behind an authenticating proxy, at the Service tonnage-console
  replicas: 1
  proxy: {}  # the proxy's container, as in a pod
  port: 4180  # on which the proxy listens
  volumes: []
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 512Mi}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

preemption:
  enabled: false  # lets the scheduler evict pods of lower priority

queues:
  enabled: false  # divides the fleet by Queue objects, and turns preemption on too

autoscaler:
  enabled: false  # adds a Service at which the Cluster Autoscaler can ask whether a pod would fit

numaRefit:
  enabled: true
  url: ""  # if empty, the chart's refit Service
  caSecret: ""  # if empty, the agent trusts the CA of the refit Service's certificate

topology:
  enabled: true
  replicas: 2
  # Topograph's routes ask for no credentials, so they stay on loopback unless this is set.
  service: false
  models: {}
  volumes: []
  volumeMounts: []
  kubeClient: {qps: 0, burst: 0}
  resources:
    requests: {cpu: 30m, memory: 128Mi}
    limits: {memory: 1Gi}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

agent:
  enabled: true
  hostNetwork: false
  hostPID: true  # to tell whose processes use a shared card
  telemetryPort: 9396
  # Start each node's new agent before the old one stops. `helm upgrade` does that by itself where it is needed.
  surge: false
  runtimeClassName: ""  # for the agent and for NVIDIA workloads
  # The text of HAMi's per-node config.json: --set-file agent.nodeConfig=config.json
  nodeConfig: ""
  volumes: []
  volumeMounts: []
  hamiCore:
    install: true
    image: docker.io/projecthami/hami:v2.10.0
    path: /k8s-vgpu/lib/nvidia
  # The kubelet's folder is root's, and containers of any user leave files in the caches that the agent clears.
  securityContext:
    runAsUser: 0
    runAsNonRoot: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL], add: [DAC_OVERRIDE, FOWNER]}
  kubeClient: {qps: 0, burst: 0}
  resources:
    # It uses about 10m and 100Mi. With any request, it would evict a user's pod to start on a full node.
    requests: {cpu: 0, memory: 0}
    limits: {memory: 512Mi}
  env: []
  nodeSelector: {}  # if empty, HAMi's gpu=on
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

nats:
  replicas: 1  # or 3
  image: docker.io/library/nats:2.15.3-alpine
  storage:
    # The ledger is rebuilt from Kubernetes, so a volume keeps only the history of events.
    persistent: false
    className: ""
    size: 1Gi
  external:
    url: ""  # if set, no server is deployed
    ca: ""
    existingSecrets: false
  resources:
    requests: {cpu: 25m, memory: 64Mi}
    limits: {memory: 1Gi}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  priorityClassName: ""

certificates:
  days: 3650
  certManager:
    enabled: false
    issuerRef: {}  # if empty, the chart adds a CA issuer of its own

# The pod that makes and renews certificates, passwords and tokens. It runs wherever admission may.
credentials:
  # It is nearly always idle, and must fit on a full cluster, since the other pods cannot start without its Secrets.
  resources:
    requests: {cpu: "0", memory: "0"}
    limits: {memory: 256Mi}
  podAnnotations: {}

# A token that is left empty is generated in the cluster.
tokens:
  admission: ""
  metrics: ""

allocationPolicy:
  enabled: true
  actions: [Deny]
  # Who may write allocation annotations besides Tonnage, as namespace/name. HAMi's scheduler is here so that a
  # roll-back to HAMi works.
  serviceAccounts: [kube-system/hami-device-plugin, kube-system/hami-scheduler]

networkPolicy:
  enabled: true
  metricsFrom: []  # if empty, anyone
  natsFrom: []  # if empty, only the services
  autoscalerFrom: []  # if empty, kube-system
  topologyFrom: []  # if empty, no one
  consoleFrom: []  # if empty, anyone

# RBAC subjects that may use the commands.
access:
  readers: []
  operators: []

telemetry:
  otlpEndpoint: ""
  traceRatio: 1
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
