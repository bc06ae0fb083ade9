"""The agent's side of the kubelet's gRPC APIs."""
