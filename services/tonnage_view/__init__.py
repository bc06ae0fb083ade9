"""The view service: what each caller may see of the cluster's cards, as an aggregated API of Kubernetes."""
