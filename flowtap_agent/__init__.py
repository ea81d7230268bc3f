"""A node's agent, which enforces contracts under ML2/OVS and under OVN."""
