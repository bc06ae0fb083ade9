# Do not edit: `make chart` writes this from tonnage_cli.manifests.webhook.
mutating:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata:
    name: tonnage
    annotations: {tonnage.io/namespace: '${namespace}', admissions.enforcer/disabled: 'true'}
  webhooks:
  - name: marked-pods.tonnage.io
    failurePolicy: Fail
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods/ephemeralcontainers]
    matchConditions:
    - {name: asks-for-devices, expression: '(has(object.spec.initContainers) && object.spec.initContainers.exists(c,
        has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name, name in ${resourceNames}))
        || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames}))))) || (has(object.spec.containers)
        && object.spec.containers.exists(c, has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name,
        name in ${resourceNames})) || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames})))))
        || ((object.metadata.?annotations["gpu-fraction"].hasValue() || object.metadata.?annotations["gpu-memory"].hasValue())
        && "kai-scheduler" in ${schedulerNames} && object.spec.?schedulerName.orValue("") in ${schedulerNames})'}
    - {name: marked, expression: 'object.?status.?reason.orValue("") == "TonnageReviewed"'}
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443, path: /webhook}
    reinvocationPolicy: IfNeeded
    namespaceSelector: ${reviewedNamespaces}
  - name: attempt-1.tonnage.io
    failurePolicy: Ignore
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods/ephemeralcontainers]
    matchConditions:
    - {name: asks-for-devices, expression: '(has(object.spec.initContainers) && object.spec.initContainers.exists(c,
        has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name, name in ${resourceNames}))
        || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames}))))) || (has(object.spec.containers)
        && object.spec.containers.exists(c, has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name,
        name in ${resourceNames})) || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames})))))
        || ((object.metadata.?annotations["gpu-fraction"].hasValue() || object.metadata.?annotations["gpu-memory"].hasValue())
        && "kai-scheduler" in ${schedulerNames} && object.spec.?schedulerName.orValue("") in ${schedulerNames})'}
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443, path: /webhook/attempt-1}
    reinvocationPolicy: IfNeeded
    namespaceSelector: ${reviewedNamespaces}
  - name: attempt-2.tonnage.io
    failurePolicy: Ignore
    timeoutSeconds: 4
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods/ephemeralcontainers]
    matchConditions:
    - {name: asks-for-devices, expression: '(has(object.spec.initContainers) && object.spec.initContainers.exists(c,
        has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name, name in ${resourceNames}))
        || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames}))))) || (has(object.spec.containers)
        && object.spec.containers.exists(c, has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name,
        name in ${resourceNames})) || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames})))))
        || ((object.metadata.?annotations["gpu-fraction"].hasValue() || object.metadata.?annotations["gpu-memory"].hasValue())
        && "kai-scheduler" in ${schedulerNames} && object.spec.?schedulerName.orValue("") in ${schedulerNames})'}
    - {name: not-marked, expression: '!(object.?status.?reason.orValue("") == "TonnageReviewed")'}
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443, path: /webhook/attempt-2}
    reinvocationPolicy: IfNeeded
    namespaceSelector: ${reviewedNamespaces}
  - name: attempt-3.tonnage.io
    failurePolicy: Ignore
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods/ephemeralcontainers]
    matchConditions:
    - {name: asks-for-devices, expression: '(has(object.spec.initContainers) && object.spec.initContainers.exists(c,
        has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name, name in ${resourceNames}))
        || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames}))))) || (has(object.spec.containers)
        && object.spec.containers.exists(c, has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name,
        name in ${resourceNames})) || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames})))))
        || ((object.metadata.?annotations["gpu-fraction"].hasValue() || object.metadata.?annotations["gpu-memory"].hasValue())
        && "kai-scheduler" in ${schedulerNames} && object.spec.?schedulerName.orValue("") in ${schedulerNames})'}
    - {name: not-marked, expression: '!(object.?status.?reason.orValue("") == "TonnageReviewed")'}
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443, path: /webhook/attempt-3}
    reinvocationPolicy: IfNeeded
    namespaceSelector: ${reviewedNamespaces}
  - name: device-pods.tonnage.io
    failurePolicy: Fail
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods/ephemeralcontainers]
    matchConditions:
    - {name: asks-for-devices, expression: '(has(object.spec.initContainers) && object.spec.initContainers.exists(c,
        has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name, name in ${resourceNames}))
        || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames}))))) || (has(object.spec.containers)
        && object.spec.containers.exists(c, has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name,
        name in ${resourceNames})) || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames})))))
        || ((object.metadata.?annotations["gpu-fraction"].hasValue() || object.metadata.?annotations["gpu-memory"].hasValue())
        && "kai-scheduler" in ${schedulerNames} && object.spec.?schedulerName.orValue("") in ${schedulerNames})'}
    - {name: not-marked, expression: '!(object.?status.?reason.orValue("") == "TonnageReviewed")'}
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443, path: /webhook}
    reinvocationPolicy: IfNeeded
    namespaceSelector: ${reviewedNamespaces}
  - name: other-pods.tonnage.io
    failurePolicy: Ignore
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods/ephemeralcontainers]
    matchConditions:
    - {name: no-devices, expression: '!((has(object.spec.initContainers) && object.spec.initContainers.exists(c,
        has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name, name in ${resourceNames}))
        || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames}))))) || (has(object.spec.containers)
        && object.spec.containers.exists(c, has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name,
        name in ${resourceNames})) || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames})))))
        || ((object.metadata.?annotations["gpu-fraction"].hasValue() || object.metadata.?annotations["gpu-memory"].hasValue())
        && "kai-scheduler" in ${schedulerNames} && object.spec.?schedulerName.orValue("") in ${schedulerNames}))'}
    - {name: not-ours, expression: '!(request.namespace == "${namespace}" && object.metadata.?labels["hami.io/webhook"].orValue("")
        == "ignore")'}
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443, path: /webhook}
    reinvocationPolicy: IfNeeded
    namespaceSelector: ${tenantNamespaces}
validating:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata:
    name: tonnage
    annotations: {tonnage.io/namespace: '${namespace}', admissions.enforcer/disabled: 'true'}
  webhooks:
  - onlyIf:
    - {admission.overQuota: deny}
    name: room.tonnage.io
    failurePolicy: Ignore
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    matchConditions:
    - {name: asks-for-devices, expression: '(has(object.spec.initContainers) && object.spec.initContainers.exists(c,
        has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name, name in ${resourceNames}))
        || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames}))))) || (has(object.spec.containers)
        && object.spec.containers.exists(c, has(c.resources) && ((has(c.resources.limits) && c.resources.limits.exists(name,
        name in ${resourceNames})) || (has(c.resources.requests) && c.resources.requests.exists(name, name in ${resourceNames})))))
        || ((object.metadata.?annotations["gpu-fraction"].hasValue() || object.metadata.?annotations["gpu-memory"].hasValue())
        && "kai-scheduler" in ${schedulerNames} && object.spec.?schedulerName.orValue("") in ${schedulerNames})'}
    namespaceSelector: ${reviewedNamespaces}
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443}
  - name: bindings.tonnage.io
    failurePolicy: Ignore
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods/binding, bindings]
    matchConditions:
    - {name: not-granted, expression: '!object.metadata.?annotations["hami.io/vgpu-node"].hasValue()'}
    namespaceSelector: ${tenantNamespaces}
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443}
  - name: quotas.tonnage.io
    failurePolicy: Ignore
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [resourcequotas]
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443}
  - onlyIf:
    - {queues.enabled: true}
    name: queues.tonnage.io
    failurePolicy: Ignore
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
    - apiGroups: [tonnage.io]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [queues]
    clientConfig:
      service: {name: tonnage-admission, namespace: '${namespace}', port: 443}
