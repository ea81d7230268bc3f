"""Which of a monitor's members a source should be offered.

The number is bounded, so that a source costs the same in a cloud of any size.
"""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from flowtap.model import limits
from flowtap.model.monitor import MemberSelection
from flowtap.model.rendezvous import draw
from flowtap.server.core.watch import Demand
from flowtap.server.core.world import Member, NeutronPort, Roster, World, mismatch


@dataclass(frozen=True)
class Choice:
    members: tuple[Member, ...]
    """A node's own members are in order of preference."""
    shortage: str = ""
    """Why there are none, if that is more than their being absent or down."""


def choose(
    demand: Demand, port: NeutronPort, seated: Collection[str], world: World
) -> Choice:
    """``seated`` are the members to which the source has a channel already."""
    roster = world.monitors.get(demand.monitor_id)
    if roster is None:
        return Choice(())

    def is_fit(member: Member) -> bool:
        return (
            not member.drained
            and can_serve(member, roster, demand, port)
            and (member.id in seated or not member.out_of_vlans)
        )

    def open_to(member: Member) -> bool:
        # When the API fails, no daemon can report. Copies then stay where they are.
        others = (m for m in roster.members.values() if not m.down and is_fit(m))
        return is_fit(member) and not (member.deaf and any(others))

    # When the broker fails, every node falls silent and every member seems down.
    is_cut_off = bool(port.host and world.host(port.host).silent)

    def ranked() -> Iterator[Member]:
        # By node, so that a node probes few members. Unbound ports make 256 groups.
        key = port.host or min(port.standby, default=port.id[:2])
        members = (roster.members[id] for id in _ranking(key, roster.weights))
        return filter(open_to, members)

    def alive() -> Iterator[Member]:
        return (m for m in ranked() if not m.down or (is_cut_off and m.id in seated))

    def incumbents() -> Iterator[Member]:
        # The source's node may know better than we do that one is down, or is back.
        yield from (m for m in ranked() if m.id in seated)

    if roster.selection is MemberSelection.LOCAL:
        near = [
            member
            for host in (port.host, *port.standby)
            if host
            for member in _best(port.id, filter(open_to, roster.by_host.get(host, ())))
        ]
        hosts = {port.host, *port.standby} - {None}
        stranded = all(member.down for member in near)
        far = itertools.chain(
            _on_distinct_nodes(m for m in alive() if m.port.host not in hosts),
            (m for m in alive() if m.port.host not in hosts or stranded),
            (m for m in incumbents() if m.port.host not in hosts or stranded),
        )
        members = near + _first(
            limits.FALLBACK_MEMBERS, (m for m in far if m not in near)
        )
    else:
        every = itertools.chain(alive(), incumbents(), ranked())
        members = _first(limits.SPREAD_MEMBERS, every)
        members.sort(key=lambda member: member.id)

    preferred = (roster.members.get(id) for id in demand.preferred)
    members += [m for m in preferred if m and open_to(m) and m not in members]
    return Choice(tuple(members), "" if members else _shortage(roster, demand, port))


def can_serve(
    member: Member, roster: Roster, demand: Demand, port: NeutronPort
) -> bool:
    is_able = not member.is_barred and member.can_enforce(demand.needs)
    return is_able and _fits(member, roster, port)


def _fits(member: Member, roster: Roster, port: NeutronPort) -> bool:
    return member.port.id != port.id and not mismatch(roster.terms, port, member.port)


def _shortage(roster: Roster, demand: Demand, port: NeutronPort) -> str:
    """A tenant reads this, so it tells nothing of any one member."""
    members = [member for member in roster.members.values() if not member.drained]
    if not members:
        return ""
    if not (members := [m for m in members if not m.is_barred]):
        return "The cloud no longer exports to the address of the monitor's sensor."
    if not (members := [m for m in members if _fits(m, roster, port)]):
        return (
            "No member of the monitor can take this port's frames. A member needs a "
            "port outside any trunk and, if inline, an MTU no smaller than the "
            "source's."
        )
    if not (members := [m for m in members if m.can_enforce(demand.needs)]):
        return (
            "No member of the monitor can enforce this port's rules, which need an "
            f"engine with these capabilities: {', '.join(demand.needs)}."
        )
    if all(member.out_of_vlans for member in members):
        return (
            "The monitor has no VLAN id left for this port, as a member takes at "
            f"most {limits.TAGGED_SOURCES} sources. Its owner must add a member."
        )
    return ""


@functools.lru_cache(maxsize=4096)
def _ranking(key: str, weights: frozenset[tuple[str, int]]) -> tuple[str, ...]:
    return tuple(id for id, _ in sorted(weights, key=lambda pair: draw(key, *pair)))


def _best(port_id: str, members: Iterable[Member]) -> list[Member]:
    """Of one node's members, a source's own and a second to fall back on."""
    return sorted(members, key=lambda m: draw(port_id, m.id, m.weight))[:2]


def _on_distinct_nodes(members: Iterable[Member]) -> Iterator[Member]:
    seen = set()
    for member in members:
        if member.port.host not in seen:
            seen.add(member.port.host)
            yield member


def _first(count: int, members: Iterable[Member]) -> list[Member]:
    found: dict[str, Member] = {}
    for member in members:
        found.setdefault(member.id, member)
        if len(found) == count:
            break
    return list(found.values())
