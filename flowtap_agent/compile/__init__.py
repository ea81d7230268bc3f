"""From contracts and a node's ports to flows and findings. It does no I/O."""
