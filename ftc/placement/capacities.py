"""What each member of a monitor can handle, also if it has never been busy."""

import statistics
from collections.abc import Collection

from flowtap import capacity
from ftc.placement.model import Member


def estimate(members: Collection[Member], now: float) -> dict[str, float]:
    """For each member that works and whose reports can be relied on."""
    shown: dict[str, float] = {}
    at_least: dict[str, float] = {}
    for member in members:
        load = member.load
        if member.fault or not (member.trusted and load and load.is_fresh(now)):
            continue
        figures = load.cpu, load.offered, load.drops
        at_least[member.id] = proven = capacity.at_least(*figures)
        if capacity.is_busy(*figures):
            shown[member.id] = proven
        elif load.capacity:
            grown = capacity.outdates(proven, load.capacity)
            shown[member.id] = proven if grown else load.capacity

    weights = {member.id: member.weight for member in members}
    if known := [each / weights[id] for id, each in shown.items() if each]:
        usual = statistics.median(known)
    else:
        usual = max((each / weights[id] for id, each in at_least.items()), default=0)
    return {
        id: shown.get(id, max(proven, usual * weights[id]))
        for id, proven in at_least.items()
    }
