# The local stack's nodes for docs/tasks/share-a-cluster.md: 32 H100s and 4 L4s. This is not a manifest.
- {model: H100, nodes: 4}
- {model: L4, name: small}
