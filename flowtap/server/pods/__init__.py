"""``/v2.0/flowtap-pod-reports``."""
