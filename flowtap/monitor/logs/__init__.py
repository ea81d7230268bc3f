"""Sort the engine's records into each project's logs."""

#: The log whose records are also posted to the API.
ALERTS = "flowtap_alerts"
