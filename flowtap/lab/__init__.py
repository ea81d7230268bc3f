"""A real Keystone, Neutron and Open vSwitch cloud in network namespaces."""
