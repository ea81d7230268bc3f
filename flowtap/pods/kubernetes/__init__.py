"""What a node learns from the Kubernetes API, and what it tells it."""
