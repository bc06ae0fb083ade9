# Do not edit: `make chart` writes this from tonnage_cli.manifests.namespaces.
notLabelledExempt:
  key: hami.io/webhook
  operator: NotIn
  values: [ignore]
notNamed: {key: kubernetes.io/metadata.name, operator: NotIn, values: '${names}'}
