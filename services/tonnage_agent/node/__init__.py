"""The agent's side of Kubernetes: its Node, that node's lock and pods, and its settings and rollout."""
