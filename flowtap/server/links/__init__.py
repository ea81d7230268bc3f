"""``/v2.0/flowtap-links``."""
