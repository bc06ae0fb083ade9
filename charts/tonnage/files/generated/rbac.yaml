# Do not edit: `make chart` writes this from tonnage_cli.manifests.rbac.
accounting:
  ClusterRole:
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: ['']
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: ['']
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: ['']
    resources: [resourcequotas/status]
    verbs: [patch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  - onlyIf:
    - {queues.enabled: true}
    apiGroups: [tonnage.io]
    resources: [queues]
    verbs: [list, watch]
  - onlyIf:
    - {queues.enabled: true}
    apiGroups: [tonnage.io]
    resources: [queues/status]
    verbs: [patch]
  - onlyIf:
    - {queues.enabled: true}
    apiGroups: ['']
    resources: [namespaces]
    verbs: [list, watch]
  Role:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
scheduler:
  ClusterRole:
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: ['']
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: ['']
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  - apiGroups: ['']
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: ['']
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads]
    verbs: [get, list, watch]
  - apiGroups: ['']
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: ['']
    resources: [limitranges]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
  - onlyIf:
    - {preemption.enabled: true}
    - {queues.enabled: true}
    apiGroups: ['']
    resources: [pods/eviction]
    verbs: [create]
  - onlyIf:
    - {preemption.enabled: true}
    - {queues.enabled: true}
    apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  Role: []
admission:
  ClusterRole:
  - apiGroups: ['']
    resources: [nodes]
    verbs: [get]
  - apiGroups: ['']
    resources: [pods]
    verbs: [get]
  Role: []
refit:
  ClusterRole:
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  Role: []
topology:
  ClusterRole:
  - onlyIf:
    - {topology.engines: k8s}
    - {topology.engines: slinky, topology.slinkyDynamicNodes: true}
    apiGroups: ['']
    resources: [nodes]
    verbs: [list, watch, patch]
  - unless:
    - {topology.engines: k8s}
    - {topology.engines: slinky, topology.slinkyDynamicNodes: true}
    apiGroups: ['']
    resources: [nodes]
    verbs: [list, watch]
  - onlyIf:
    - {topology.engines: slinky}
    apiGroups: ['']
    resources: [pods]
    verbs: [list]
  - onlyIf:
    - {topology.engines: slinky}
    apiGroups: ['']
    resources: [configmaps]
    verbs: [get, create, patch]
  - onlyIf:
    - {topology.engines: nfd}
    apiGroups: [nfd.k8s-sigs.io]
    resources: [nodefeatures]
    verbs: [list, create, patch, delete]
  - onlyIf:
    - {topology.engines: nfd}
    apiGroups: [nfd.k8s-sigs.io]
    resources: [nodefeaturegroups]
    verbs: [list, create, patch, delete]
  Role:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
  - apiGroups: ['']
    resources: [configmaps]
    verbs: [get, create, patch]
view:
  ClusterRole:
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: ['']
    resources: [configmaps]
    verbs: [list, watch]
    resourceNames: [extension-apiserver-authentication]
  - apiGroups: ['']
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, list]
  Role:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
  - apiGroups: ['']
    resources: [configmaps]
    verbs: [get, list, create, patch, delete]
agent:
  ClusterRole:
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: ['']
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
  - apiGroups: [view.tonnage.io]
    resources: [usereports]
    verbs: [create]
  Role: []
