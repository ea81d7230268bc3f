"""The demo: policy, contracts, Open vSwitch and an IDS, end to end on the lab."""
