"""The node agent: a kubelet device plugin for NVIDIA cards.

It never decides which slice a container gets. The scheduler has written that on the pod, and the agent
carries it out. `main` joins these parts:

- `cards` finds the node's cards and their health.
- `node` talks to Kubernetes: it publishes the cards, and lets pods be bound only while the agent serves.
- `kubelet` registers with the kubelet, and receives its calls.
- `allocation` works out which pod and container a call is for.
- `container` builds what that container is given: its cards, and HAMi-core's limits.
- `use` measures what containers use, and tells HAMi-core which must wait and which may burst.
- `deleted_pods` keeps a pod that was deleted by force charged while its containers still run.
"""
