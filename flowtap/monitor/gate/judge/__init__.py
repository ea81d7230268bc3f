"""Decide what a protected port's connections and requests may do.

Pure: no I/O, no threads, and the time (seconds since the epoch) is passed in::

    judge = Judge()
    for connection, verdict in judge.load({port_id: Port(project_id, rules)}, now):
        ...                                # the new rules have something against it
    if not is_housekeeping(flow):
        connection, verdict = judge.connect(port_id, flow, now)
    verdict = connection.stream(from_client, data, now)       # MySQL and AMQP
    verdict = connection.http_head(head, now)                 # HTTP, for each request
    verdict = connection.http_body(piece, now)
    verdict = connection.http_end(body, now)
    verdict = connection.http_response(status, now)
    verdict = connection.refuse("a gap in the stream", now)   # the caller's findings
    connection.hang_up(from_client, now)                      # one end's FIN
    connection.close(now)
    for observation in judge.tick(now):    # about once a second
        ...

Each call is made before the frame that caused it is let go. If the verdict is not
``allowed``, the frame is dropped and both ends are reset; a denial sticks to its
connection. A verdict's ``alerts`` are logged whether it allows or not: audit mode
is decided here, and the caller need not know of it.

The caller keeps the table of flows, so it passes the replies of an allowed flow,
and the ICMP errors (``is_icmp_error``) that quote one. It also passes ARP. Any
other frame that is not IP goes to ``Judge.refuse``.
"""

from flowtap.monitor.gate.judge.connection import Connection
from flowtap.monitor.gate.judge.flows import Flow, is_housekeeping, is_icmp_error
from flowtap.monitor.gate.judge.ports import Judge, Port
from flowtap.monitor.gate.judge.verdicts import ALLOW, Alert, Verdict
from flowtap.monitor.gate.protocols.documents import MAX_BODY
from flowtap.monitor.gate.protocols.http.request import HttpHead

__all__ = [
    "ALLOW",
    "MAX_BODY",
    "Alert",
    "Connection",
    "Flow",
    "HttpHead",
    "Judge",
    "Port",
    "Verdict",
    "is_housekeeping",
    "is_icmp_error",
]
