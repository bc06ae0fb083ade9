"""The Kubernetes API: the client, the informer, Events and Leases."""
