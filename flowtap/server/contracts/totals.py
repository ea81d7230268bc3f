"""Turn switch counters, which begin anew now and then, into totals that only rise."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from flowtap.model.contract import Direction
from flowtap.sync import Outcome


class Amount(NamedTuple):
    packets: int
    bytes: int


def growth(last: Amount, now: Amount) -> Amount:
    if now.packets < last.packets or now.bytes < last.bytes:
        return now
    return Amount(now.packets - last.packets, now.bytes - last.bytes)


def summarize(totals: Iterable[tuple[str, str, Amount]]) -> dict[str, Any]:
    """The API's statistics, from every host's (direction, outcome, total)."""
    drops = (
        Outcome.NO_MONITOR,
        Outcome.RATE_LIMIT,
        Outcome.VLAN_TAGGED,
        Outcome.DENIED,
    )
    stats: dict[str, Any] = {
        direction.value: {
            "packets": 0,
            "bytes": 0,
            "bypassed": 0,
            "logged": 0,
            "dropped": {outcome.value: 0 for outcome in drops},
        }
        for direction in (Direction.INGRESS, Direction.EGRESS)
    }
    for direction, outcome, amount in totals:
        side = stats[direction]
        if outcome == Outcome.DELIVERED:
            side["packets"] += amount.packets
            side["bytes"] += amount.bytes
        elif outcome in (Outcome.BYPASSED, Outcome.LOGGED):
            side[outcome] += amount.packets
        else:
            side["dropped"][outcome] += amount.packets
    return stats
