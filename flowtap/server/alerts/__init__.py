"""``/v2.0/flowtap-alerts``."""
