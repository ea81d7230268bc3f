"""Sort the engine's records into each project's logs."""

#: The log whose records are also posted to the API.
ALERTS = "flowtap_alerts"
#: What the gate saw at ports with rules.
REQUESTS = "flowtap_requests"
#: Zeek's word of connections that are still open. It makes links, and is not kept.
OPEN = "flowtap_open"
