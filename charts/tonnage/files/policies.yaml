# Written by `python -m tests.chart.policies` from tonnage_cli/manifests/policies.py, which gives the reasons.
# templates/policies.yaml fills in each $BLANK.
tonnage-allocations:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
  - {name: not-a-writer, expression: '!(request.userInfo.username in $WRITERS)'}
  variables:
  - {name: after, expression: 'has(object.metadata.annotations) ? object.metadata.annotations : {}'}
  - {name: before, expression: 'oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations
      : {}'}
  - {name: changed, expression: '($ALLOCATION_KEYS + variables.after.filter(key, key.contains(''.slice.tonnage.io/''))
      + variables.before.filter(key, key.contains(''.slice.tonnage.io/''))).filter(key, variables.after[?key] !=
      variables.before[?key])'}
  validations:
  - {expression: size(variables.changed) == 0, reason: Forbidden, message: only Tonnage and the device plugins may
      write allocation annotations, messageExpression: '''only Tonnage and the device plugins may write '' + variables.changed[0]
      + "; a plugin''s account belongs in the chart''s allocationPolicy.serviceAccounts"'}
tonnage-agent:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods, nodes]
  matchConditions:
  - {name: an-agent, expression: 'request.userInfo.username in $AGENTS && !(request.userInfo.?uid.orValue('''')
      in $UNBOUND_AGENTS)'}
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
    reason: Forbidden, message: 'the agent may change only the node that its token names, and the pods on that node'}
  - {expression: 'object.spec == oldObject.spec && object.metadata.?finalizers == oldObject.metadata.?finalizers
      && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && variables.after.all(key, (variables.isNode
      ? key in [''hami.io/mutex.lock'', ''tonnage.io/lock-confirmed'', ''hami.io/node-nvidia-register'', ''hami.io/node-nvidia-score'',
      ''tonnage.io/agent-report''] || key.startsWith(''deleted.tonnage.io/'') : key in [''hami.io/bind-phase'',
      ''hami.io/vgpu-devices-to-allocate'']) || !(variables.after[?key] != variables.before[?key])) && variables.before.all(key,
      (variables.isNode ? key in [''hami.io/mutex.lock'', ''tonnage.io/lock-confirmed'', ''hami.io/node-nvidia-register'',
      ''hami.io/node-nvidia-score'', ''tonnage.io/agent-report''] || key.startsWith(''deleted.tonnage.io/'') : key
      in [''hami.io/bind-phase'', ''hami.io/vgpu-devices-to-allocate'']) || !(variables.after[?key] != variables.before[?key]))
      && variables.afterLabels.all(key, (variables.isNode && key in [''tonnage.io/served'', ''tonnage.io/agent-runtime-class''])
      || !(variables.afterLabels[?key] != variables.beforeLabels[?key])) && variables.beforeLabels.all(key, (variables.isNode
      && key in [''tonnage.io/served'', ''tonnage.io/agent-runtime-class'']) || !(variables.afterLabels[?key] !=
      variables.beforeLabels[?key]))', reason: Forbidden, message: the agent may change only its own annotations
      and label}
tonnage-priority:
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
tonnage-cdi:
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
