"""The extension of neutron-openvswitch-agent that enforces contracts."""
