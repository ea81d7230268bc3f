"""``/v2.0/flowtap-monitors``, and their members."""
