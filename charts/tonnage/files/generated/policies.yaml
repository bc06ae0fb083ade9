# Do not edit: `make chart` writes this from tonnage_cli.manifests.policies.
grantingServices: [accounting, scheduler, refit, agent]
objects:
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: tonnage-allocations}
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
    matchConditions:
    - {name: not-a-writer, expression: '!(request.userInfo.username in ${writers})'}
    variables:
    - {name: after, expression: 'has(object.metadata.annotations) ? object.metadata.annotations : {}'}
    - {name: before, expression: 'oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations
        : {}'}
    - {name: changed, expression: '(${allocationKeys} + variables.after.filter(key, key.contains(''.slice.tonnage.io/''))
        + variables.before.filter(key, key.contains(''.slice.tonnage.io/''))).filter(key, variables.after[?key]
        != variables.before[?key])'}
    validations:
    - {expression: size(variables.changed) == 0, reason: Forbidden, message: only Tonnage and the device plugins
        may write allocation annotations, messageExpression: '''only Tonnage and the device plugins may write ''
        + variables.changed[0] + "; a plugin''s account belongs in the chart''s allocationPolicy.serviceAccounts"'}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: tonnage-allocations}
  spec:
    policyName: tonnage-allocations
    validationActions: [Deny]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: tonnage-agent}
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, nodes]
    matchConditions:
    - {name: an-agent, expression: 'request.userInfo.username in [''system:serviceaccount:${namespace}:tonnage-agent'']
        && !(request.userInfo.?uid.orValue('''') in [])'}
    variables:
    - {name: after, expression: 'has(object.metadata.annotations) ? object.metadata.annotations : {}'}
    - {name: before, expression: 'oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations
        : {}'}
    - {name: afterLabels, expression: 'has(object.metadata.labels) ? object.metadata.labels : {}'}
    - {name: beforeLabels, expression: 'oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels
        : {}'}
    - {name: isNode, expression: request.resource.resource == 'nodes'}
    validations:
    - {expression: '(variables.isNode ? object.metadata.name : dyn(object.spec).?nodeName.orValue('''')) in request.userInfo.?extra[''authentication.kubernetes.io/node-name''].orValue([])',
      reason: Forbidden, message: 'the agent may change only the node that its token names, and the pods on that
        node'}
    - {expression: 'object.spec == oldObject.spec && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && variables.after.all(key, (variables.isNode
        ? key in [''hami.io/mutex.lock'', ''tonnage.io/lock-confirmed'', ''hami.io/node-nvidia-register'', ''hami.io/node-nvidia-score'',
        ''tonnage.io/agent-report''] || key.startsWith(''deleted.tonnage.io/'') : key in [''hami.io/bind-phase'',
        ''tonnage.io/idle-since'', ''hami.io/vgpu-devices-to-allocate'']) || !(variables.after[?key] != variables.before[?key]))
        && variables.before.all(key, (variables.isNode ? key in [''hami.io/mutex.lock'', ''tonnage.io/lock-confirmed'',
        ''hami.io/node-nvidia-register'', ''hami.io/node-nvidia-score'', ''tonnage.io/agent-report''] || key.startsWith(''deleted.tonnage.io/'')
        : key in [''hami.io/bind-phase'', ''tonnage.io/idle-since'', ''hami.io/vgpu-devices-to-allocate'']) || !(variables.after[?key]
        != variables.before[?key])) && variables.afterLabels.all(key, (variables.isNode && key in [''tonnage.io/served'',
        ''tonnage.io/agent-runtime-class'']) || !(variables.afterLabels[?key] != variables.beforeLabels[?key]))
        && variables.beforeLabels.all(key, (variables.isNode && key in [''tonnage.io/served'', ''tonnage.io/agent-runtime-class''])
        || !(variables.afterLabels[?key] != variables.beforeLabels[?key]))', reason: Forbidden, message: the agent
        may change only its own annotations and label}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: tonnage-agent}
  spec:
    policyName: tonnage-agent
    validationActions: [Deny]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: tonnage-view}
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: ['', coordination.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [configmaps, leases]
    matchConditions:
    - {name: the-view, expression: 'request.userInfo.username == ''system:serviceaccount:${namespace}:tonnage-view'''}
    variables:
    - {name: name, expression: 'request.?name.orValue('''')'}
    validations:
    - {expression: 'request.resource.resource == ''leases'' ? variables.name == ''${viewLease}'' : variables.name.startsWith(''tonnage-usage-'')',
      reason: Forbidden, message: the view may write only its own Lease and the ConfigMaps tonnage-usage-*}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: tonnage-view}
  spec:
    policyName: tonnage-view
    validationActions: [Deny]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: tonnage-priority}
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
    matchConditions: []
    variables:
    - {name: name, expression: 'object.spec.?priorityClassName.orValue('''')'}
    validations:
    - {expression: '!(variables.name in [''tonnage-services'', ''tonnage-agent''])', reason: Forbidden, message: the
        PriorityClasses tonnage-services and tonnage-agent are only for Tonnage's own pods}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: tonnage-priority}
  spec:
    policyName: tonnage-priority
    validationActions: [Deny]
    matchResources:
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ['${namespace}']
- onlyIf:
  - {queues.enabled: true}
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: tonnage-queues}
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
    matchConditions:
    - {name: not-a-new-pod, expression: request.operation == 'UPDATE' || request.kind.kind == 'Binding'}
    variables:
    - {name: after, expression: 'has(object.metadata.annotations) ? object.metadata.annotations : {}'}
    - {name: before, expression: 'oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations
        : {}'}
    - {name: afterLabels, expression: 'has(object.metadata.labels) ? object.metadata.labels : {}'}
    - {name: beforeLabels, expression: 'oldObject != null && has(oldObject.metadata.labels) ? oldObject.metadata.labels
        : {}'}
    - {name: ownersAfter, expression: 'object.metadata.?ownerReferences.orValue([])'}
    - {name: ownersBefore, expression: 'oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([])'}
    validations:
    - {expression: 'variables.afterLabels[?''tonnage.io/queue''] == variables.beforeLabels[?''tonnage.io/queue'']',
      reason: Forbidden, message: the label tonnage.io/queue cannot change once a pod exists; create the pod again}
    - {expression: '!(''false'' in [variables.after[?''tonnage.io/preemptible''].orValue(''''), variables.afterLabels[?''tonnage.io/preemptible''].orValue('''')]
        || ''kubernetes.io/config.mirror'' in variables.after) || ''false'' in [variables.before[?''tonnage.io/preemptible''].orValue(''''),
        variables.beforeLabels[?''tonnage.io/preemptible''].orValue('''')] || ''kubernetes.io/config.mirror'' in
        variables.before', reason: Forbidden, message: 'while queues are on, a pod can get tonnage.io/preemptible:
        false only when it is created'}
    - {expression: '!variables.ownersAfter.exists(owner, owner.kind == ''DaemonSet'') || variables.ownersBefore.exists(owner,
        owner.kind == ''DaemonSet'') || dyn(object).?spec.?schedulerName.orValue('''') == ''default-scheduler''',
      reason: Forbidden, message: 'while queues are on, a DaemonSet cannot adopt this pod, since it could then not
        be evicted'}
- onlyIf:
  - {queues.enabled: true}
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: tonnage-queues}
  spec:
    policyName: tonnage-queues
    validationActions: [Deny]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: tonnage-cdi}
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups: ['']
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
    matchConditions: []
    variables:
    - {name: after, expression: 'has(object.metadata.annotations) ? object.metadata.annotations : {}'}
    - {name: before, expression: 'oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations
        : {}'}
    validations:
    - {expression: 'variables.after.all(key, !(key.startsWith(''cdi.k8s.io/'') || key.contains(''.cdi.k8s.io/''))
        || !(variables.after[?key] != variables.before[?key]))', reason: Forbidden, message: a cdi.k8s.io annotation
        would give the pod devices that it was not granted}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: tonnage-cdi}
  spec:
    policyName: tonnage-cdi
    validationActions: [Deny]
    matchResources: {namespaceSelector: '${tenantNamespaces}'}
