"""``/v2.0/flowtaps``."""
