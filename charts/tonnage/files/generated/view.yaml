# Do not edit: `make chart` writes this from tonnage_cli.manifests.api_service.
apiService:
  apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.view.tonnage.io}
  spec:
    group: view.tonnage.io
    version: v1
    groupPriorityMinimum: 1
    versionPriority: 1
    service: {name: tonnage-view, namespace: '${namespace}', port: 443}
role:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: tonnage-viewer
    labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}
  rules:
  - apiGroups: [view.tonnage.io]
    resources: ['*']
    verbs: [get, list, watch]
  - apiGroups: [view.tonnage.io]
    resources: [placements]
    verbs: [create]
binding:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: tonnage-viewer}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tonnage-viewer}
  subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: 'system:authenticated'}
