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

    port_id: str | None
    rule: str
    severity: str
    pod: str | None = None


def evicted(sizes: Mapping[Crowd, int], most: int) -> Mapping[Crowd, int]:
    """How many alerts each crowd loses. Large crowds of low severity go first."""
    graver = {each: _SEVERITIES[::-1].index(Severity(each.severity)) for each in sizes}
    return surplus(sizes, most, lambda crowd: int(_WORTH ** graver[crowd]))


def key(alert: Alert) -> str:
    """The same for all repeats. A service's replicas count as one sender."""
    place: Any = None if _is_either_ends(alert) else alert["port_id"]
    if alert.get("pod"):
        place = [alert["pod"], alert["pod_uid"]]
    parts = [
        alert["project_id"],
        place,
        *(alert[name] for name in ("rule", "verdict")),
        *(alert[name] for name in ("protocol", "dst_port", "request")),
        # Lists, so that no service's name is taken for an address.
        *(alert[f"{end}_service"] or [alert[f"{end}_ip"]] for end in ("src", "dst")),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _is_either_ends(alert: Alert) -> bool:
    """An engine that watches both ends of a connection finds the same at each."""
    is_engines = alert["rule"].startswith(("signature ", "notice "))
    return bool(is_engines and alert["src_ip"] and alert["dst_ip"])


def dated(alert: Alert, now: datetime.datetime) -> dict[str, Any]:
    """With both times in order, and neither in the future by a member's clock."""
    given = [alert[name] for name in ("first_seen", "last_seen") if alert[name]]
    times = [min(time, now) for time in given] or [now]
    return {**alert, "first_seen": min(times), "last_seen": max(times)}


def fold(old: Alert, new: Alert) -> dict[str, Any]:
    """What may differ between repeats, such as the source port, is the latest's."""
    latest = new if new["last_seen"] >= old["last_seen"] else old
    is_own, peer_port_id = new["port_id"] == old["port_id"], old.get("peer_port_id")
    # Each end has its own count, and the alert has the higher.
    ahead = old["ahead"] if peer_port_id else old["count"]
    own = old["count"] + min(ahead, 0) + new["count"] * is_own
    peers = old["count"] - max(ahead, 0) + new["count"] * (not is_own)
    own, peers = min(own, _MOST_REPEATS), min(peers, _MOST_REPEATS)
    return {
        **latest,
        "port_id": old["port_id"],
        "peer_port_id": peer_port_id if is_own else new["port_id"],
        "count": max(own, peers),
        "ahead": own - peers,
        "first_seen": min(old["first_seen"], new["first_seen"]),
        "severity": max(old["severity"], new["severity"], key=_SEVERITIES.index),
    }
