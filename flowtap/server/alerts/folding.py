"""Which alerts are repeats of one another, and which go when a project has too many."""

import datetime
import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from flowtap.model.alert import Severity
from flowtap.model.shares import surplus

Alert = Mapping[str, Any]

_SEVERITIES = list(Severity)
_MOST_REPEATS = 2**53 - 1
# In eviction, one alert counts as much as this many of the next lower severity.
_WORTH = 100


class Crowd(NamedTuple):
    """The alerts that are alike."""

    port_id: str
    rule: str
    severity: str


def evicted(sizes: Mapping[Crowd, int], most: int) -> Mapping[Crowd, int]:
    """How many alerts each crowd loses. Large crowds of low severity go first."""
    graver = {each: _SEVERITIES[::-1].index(Severity(each.severity)) for each in sizes}
    return surplus(sizes, most, lambda crowd: int(_WORTH ** graver[crowd]))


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
