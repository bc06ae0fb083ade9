# Six teams' namespaces and queues, for 32 H100s and 4 L4s. docs/tasks/share-a-cluster.md explains them.
apiVersion: v1
kind: Namespace
metadata: {name: language}
---
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: v1
kind: Namespace
metadata: {name: serving}
---
apiVersion: v1
kind: Namespace
metadata: {name: notebooks}
---
apiVersion: v1
kind: Namespace
metadata: {name: batch}
---
# What one of the three research teams leaves idle goes to the other two first.
apiVersion: tonnage.io/v1
kind: Queue
metadata: {name: research}
spec:
  cards:
  - {model: H100, guarantee: 24}
---
apiVersion: tonnage.io/v1
kind: Queue
metadata: {name: language}
spec:
  parent: research
  namespaces: [language]
  cards:
  - {model: H100, guarantee: 16}
---
apiVersion: tonnage.io/v1
kind: Queue
metadata: {name: vision}
spec:
  parent: research
  namespaces: [vision]
  cards:
  - {model: H100, guarantee: 4}
---
apiVersion: tonnage.io/v1
kind: Queue
metadata: {name: speech}
spec:
  parent: research
  namespaces: [speech]
  weight: 2
  cards:
  - {model: H100, guarantee: 4, limit: 6}
---
# Four cards are never lent, so new replicas need not wait for an eviction.
apiVersion: tonnage.io/v1
kind: Queue
metadata: {name: serving}
spec:
  namespaces: [serving]
  cards:
  - {model: H100, guarantee: 8, reserved: 4}
---
# Small slices of the small cards, and nothing else.
apiVersion: tonnage.io/v1
kind: Queue
metadata: {name: notebooks}
spec:
  namespaces: [notebooks]
  maxCardsPerPod: 0.25
  cards:
  - {model: L4, guarantee: 4}
  - {limit: 0}
---
# It gets only what nobody else wants.
apiVersion: tonnage.io/v1
kind: Queue
metadata: {name: batch}
spec:
  namespaces: [batch]
  weight: 0
