"""``flowtap-agent``, which keeps a bridge of its own in front of OVN's br-int."""
