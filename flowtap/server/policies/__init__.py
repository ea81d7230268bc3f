"""``/v2.0/flowtap-policies``."""
