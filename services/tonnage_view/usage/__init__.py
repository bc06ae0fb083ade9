"""Records card-hours in Kubernetes, and answers `usage` and `idle`."""
