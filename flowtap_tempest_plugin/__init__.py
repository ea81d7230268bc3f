"""FlowTap's tests for Tempest."""
