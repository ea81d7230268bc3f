"""The Neutron service plugin."""
