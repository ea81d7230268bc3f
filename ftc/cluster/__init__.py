"""A Kubernetes cluster, as its API server tells of it."""
