"""One monitor as the API describes it, turned into what placement works on."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from flowtap.model.flow import FlowError
from flowtap.model.monitor import Health
from ftc.compile.contract import Stored, stored_of, unix_time
from ftc.placement import slices, steps
from ftc.placement.model import HASHES, Load, Member, PlacedPort

Item = Mapping[str, Any]


@dataclass(frozen=True)
class Pool:
    """For admins only. The items are the API's JSON."""

    monitor_id: str
    members: list[Item]
    # For each source port, all of its contracts to the monitor.
    contracts: list[Item]
    # By source port.
    hosts: Mapping[str, str]

    @functools.cached_property
    def sources(self) -> dict[str, list[Stored]]:
        found = defaultdict(list)
        for stored in slices.fold(map(stored_of, self.contracts)):
            found[stored.contract.src_port_id].append(stored)
        return dict(found)

    def ports(self, may_move: Callable[[Stored], bool]) -> list[PlacedPort]:
        """A port moves with all of its contracts, or not at all.

        One with rules stays, since another member would reset its connections. So do
        all ports of a monitor of remote members, which have no node and report no load.
        """
        if any(member.get("remote") for member in self.members):
            return []
        return [
            _port(id_, self.hosts.get(id_), contracts)
            for id_, contracts in sorted(self.sources.items())
            if all(may_move(c) and not c.contract.rules for c in contracts)
            # A slice that fits no contract is for its policy to clear away.
            and not any(slices.is_slice(c.contract) for c in contracts)
        ]


def members_of(items: Iterable[Item]) -> list[Member]:
    return [_member(item) for item in sorted(items, key=lambda item: item["id"])]


def _member(item: Item) -> Member:
    load, fault = item.get("load") or {}, ""
    if not item["admin_state_up"]:
        fault = "is drained"
    elif item["health"] == Health.DOWN:
        fault = "is down"
    elif not item.get("host"):
        fault = "is not bound"
    return Member(
        item["id"],
        item.get("host"),
        _load(load) if load else None,
        name=item.get("name") or "",
        weight=item["weight"],
        fault=fault,
    )


def _load(load: Item) -> Load:
    return Load(
        reported_at=unix_time(load["reported_at"]),
        cpu=load.get("cpu") or 0,
        offered=load.get("packets_per_second") or 0,
        drops=load.get("drops_per_second") or 0,
        ports=load.get("ports") or {},
        capacity=load.get("capacity"),
    )


def _port(id_: str, host: str | None, contracts: list[Stored]) -> PlacedPort:
    # A contract that is new has no placement yet, and takes that of the others.
    layout = max(
        map(slices.layout_of, contracts),
        key=lambda each: (bool(each.slices), each.member_id is not None),
    )
    wholes = list(map(slices.whole_of, contracts))
    usable = [slices.hashes(each) for each in wholes if slices.follows_slices(each)]
    hashes = tuple(
        each for each in HASHES if usable and all(each in some for some in usable)
    )
    untidy = bool(layout.slices) and layout.hash not in hashes
    try:
        untidy = untidy or bool(steps.towards(layout, contracts))
    except FlowError:  # A newer contract's filter is too large for these ranges.
        untidy, hashes = True, ()
    return PlacedPort(
        id_,
        host,
        layout,
        changed_at=max(each.updated_at for c in contracts for each in (c, *c.slices)),
        hashes=hashes,
        untidy=untidy,
        torn=any(map(slices.is_torn, contracts)),
    )
