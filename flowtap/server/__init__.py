"""The Neutron service plugin that stores contracts."""
