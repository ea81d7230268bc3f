"""Which alerts are repeats of one another, and which go when a project has too many."""

import datetime
import hashlib
import heapq
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from flowtap.model.alert import Severity

Alert = Mapping[str, Any]

_SEVERITIES = list(Severity)
_MOST_REPEATS = 2**53 - 1


def key(alert: Alert) -> str:
    """The same for all repeats. A service's replicas count as one sender."""
    parts = [
        *(alert[name] for name in ("project_id", "port_id", "rule", "verdict")),
        *(alert[name] for name in ("protocol", "dst_port", "request")),
        # Lists, so that no service's name is taken for an address.
        *(alert[f"{end}_service"] or [alert[f"{end}_ip"]] for end in ("src", "dst")),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def dated(alert: Alert, now: datetime.datetime) -> dict[str, Any]:
    """With both times in order, and neither in the future by a member's clock."""
    given = [alert[name] for name in ("first_seen", "last_seen") if alert[name]]
    times = [min(time, now) for time in given] or [now]
    return {**alert, "first_seen": min(times), "last_seen": max(times)}


def fold(old: Alert, new: Alert) -> dict[str, Any]:
    """What may differ between repeats, such as the source port, is the latest's."""
    latest = new if new["last_seen"] >= old["last_seen"] else old
    return {
        **latest,
        "count": min(old["count"] + new["count"], _MOST_REPEATS),
        "first_seen": min(old["first_seen"], new["first_seen"]),
        "severity": max(old["severity"], new["severity"], key=_SEVERITIES.index),
    }


def surplus(held: Mapping[str, int], most: int) -> Counter[str]:
    """How many alerts each port must lose, given how many each has.

    The noisiest pays, so that one compromised service cannot flush out the alerts
    about another. Of equals, the first in ``held`` does.
    """
    ports = [(-count, rank, port) for rank, (port, count) in enumerate(held.items())]
    heapq.heapify(ports)
    lost: Counter[str] = Counter()
    for _ in range(sum(held.values()) - most):
        count, rank, port = ports[0]
        heapq.heapreplace(ports, (count + 1, rank, port))
        lost[port] += 1
    return lost
