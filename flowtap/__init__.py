"""FlowTap: security as a service for microservices on OpenStack."""
