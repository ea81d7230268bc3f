"""A Kubernetes cluster of two nodes in a lab."""
