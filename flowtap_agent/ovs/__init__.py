"""What only ML2/OVS needs, where FlowTap's flows stand among Neutron's in br-int."""
