"""``/v2.0/flowtap-address-books``."""
