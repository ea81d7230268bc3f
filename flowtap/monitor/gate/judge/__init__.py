"""Judge a protected port's connections: their bytes in, and verdicts out.

Pure: no I/O, no threads, and the time (seconds since the epoch) is passed in::

    judge = Judge()
    changed = judge.assign({port_id: PortRules(project_id, rules)}, now)
    if not is_housekeeping(flow):
        connection, verdict = judge.connect(port_id, flow, now)
    if connection.is_stale:                # its port is among those that changed
        verdict = connection.refresh(now)
    if connection.speaks:                  # for every protocol alike
        verdict = connection.stream(from_client, data, now)
        verdict = connection.hang_up(from_client, now)        # one end's FIN
    if connection.is_lookup:               # DNS, under rules that have names
        verdict = connection.look_up(packet, now)
    verdict = connection.refuse("a gap in the stream", now)   # the caller's findings
    connection.close(now)
    for observation in judge.tick(now):    # about once a second
        ...

Each call is made before the bytes or the FIN are passed on. If the verdict is not
``allowed``, none of them is: the client is sent its ``reply``, if there is one, and
both ends are reset, unless a ``farewell`` puts that off. A denial sticks to its
connection. A verdict's ``alerts`` are logged whether it allows or not: audit mode is
decided here, and the caller need not know of it. A denial may have no alert.

A verdict with an ``edit`` allows that in the place of the bytes: a denied request has
been cut out of them, or of earlier ones.

A verdict with ``keys`` tells the caller to end TLS, and to give the plain text from
then on. What is allowed must also pass the connection's ``inspectors``, whose
objections go to ``inspected``.

A call with up to 256 KiB takes under a second. It is for the caller to share its
time between projects; their memory is shared here.

The caller keeps the table of flows, so it passes the replies of an allowed flow,
and the ICMP errors (``is_icmp_error``) that quote one. It also passes ARP and RARP.
Any other frame that is not IP goes to ``Judge.refuse``.
"""

from flowtap.model.rules.connections import FiveTuple, is_housekeeping, is_icmp_error
from flowtap.monitor.gate.judge.connection import Connection
from flowtap.monitor.gate.judge.ports import Judge, PortRules
from flowtap.monitor.gate.judge.verdicts import ALLOW, Alert, Verdict
from flowtap.monitor.gate.protocols.documents import MAX_BODY

__all__ = [
    "ALLOW",
    "MAX_BODY",
    "Alert",
    "Connection",
    "FiveTuple",
    "Judge",
    "PortRules",
    "Verdict",
    "is_housekeeping",
    "is_icmp_error",
]
