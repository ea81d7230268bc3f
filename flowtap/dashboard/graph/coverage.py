"""How well a service's contracts watch it."""

import enum
from collections.abc import Collection, Iterable

from flowtap.dashboard.graph.rows import Row
from flowtap.model.contract import ISOLATING, Action, Direction, Status


class Coverage(enum.StrEnum):
    REDIRECTED = "redirected"
    ISOLATED = "isolated"
    COPIED = "copied"
    PARTLY = "partly"
    INACTIVE = "inactive"
    UNWATCHED = "unwatched"
    #: Pods have no contracts.
    PODS = "pods"


def idle(contracts: Collection[Row]) -> list[Row]:
    """Those of one port that are not ACTIVE, less the disabled beside enabled ones."""
    meant = [each for each in contracts if each["admin_state_up"]] or contracts
    return [each for each in meant if each["status"] != Status.ACTIVE]


def of_port(contracts: Collection[Row]) -> Coverage:
    if not contracts:
        return Coverage.UNWATCHED
    if idle(contracts):
        return Coverage.INACTIVE
    active = [each for each in contracts if each["status"] == Status.ACTIVE]
    if _take_all(each for each in active if each["action"] == Action.REDIRECT):
        return Coverage.REDIRECTED
    if any(each["action"] in ISOLATING for each in active):
        return Coverage.ISOLATED
    return Coverage.COPIED if _take_all(active) else Coverage.PARTLY


def of_service(ports: Iterable[Coverage]) -> Coverage:
    """It never looks better than its worst port."""
    kinds = set(ports)
    if Coverage.INACTIVE in kinds:
        return Coverage.INACTIVE
    if len(kinds) == 1:
        return kinds.pop()
    if kinds == {Coverage.REDIRECTED, Coverage.ISOLATED}:
        return Coverage.ISOLATED
    whole = kinds == {Coverage.REDIRECTED, Coverage.COPIED}
    return Coverage.COPIED if whole else Coverage.PARTLY


def _take_all(contracts: Iterable[Row]) -> bool:
    directions = {
        each["direction"]
        for each in contracts
        if not any(each[name] for name in ("flow", "exclude", "snaplen", "max_kbps"))
    }
    both = {Direction.INGRESS, Direction.EGRESS}
    return Direction.BOTH in directions or both <= directions
