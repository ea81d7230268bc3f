"""Keep a TCP connection that was opened from an excluded port out of the excludes.

Its SYN meets no exclude, but its other segments would, both ways. So that SYN teaches
BORROWED the connection. Once a port has too many, all of its TCP counts as borrowed.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from flowtap.model.matching.match import Match
from flowtap.model.matching.selection import openings
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import Action, Bits, Learn, Resubmit, SwitchFlow, Term
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.stages import Stage

CONNECTIONS = 8192
_COOKIE = p.COOKIE | 3 << 16
_PORTS = Bits("tcp_src", 16), Bits("tcp_dst", 16)
# Beyond the numbers of a stage's own look-ups.
_OPENING, _OVERFLOW = 0xFFFE, 0xFFFF

CHECK: tuple[Action, ...] = (
    p.BORROWED.load(0),
    p.LOOKUP.load(_OPENING),
    Resubmit(Table.CLASSIFY),
    Resubmit(Table.BORROWED),
)


def is_possible(stage: Stage) -> bool:
    lookups = (lookup for some in stage.lookups.values() for lookup in some)
    return any(openings(lookup.leave) for lookup in lookups)


def unless(exclude: Match) -> list[Term]:
    """What an exclude asks besides. One that names both ports or none means them."""
    named = {name for name, _, _ in exclude} & {port.field for port in _PORTS}
    return [p.BORROWED.equals(0)] if len(named) == 1 else []


def flows(
    here: list[Term], ofport: int, leave: frozenset[Match]
) -> Iterator[SwitchFlow]:
    """``here`` is the stage and direction that has these excludes."""
    for opening in openings(leave):
        kind = next(value for name, value, _ in opening if name == p.ETH_TYPE.field)
        version = next(v for v, number in r.TYPES.items() if number == kind)
        addresses = r.SOURCES[version], r.DESTINATIONS[version]
        fixed = p.SOURCE.load(ofport), p.ETH_TYPE.load(kind), p.IP_PROTO.load(6)
        onward = Learn(
            Table.BORROWED,
            cookie=_COOKIE | ofport,
            seconds=0,
            same=(*addresses, *_PORTS),
            fixed=fixed,
            then=p.BORROWED.load(1),
            limit=2 * CONNECTIONS,
            succeeded=p.LEARNED,
        )
        back = replace(onward, same=(), swapped=(addresses, _PORTS))
        check = p.LOOKUP.load(_OVERFLOW), Resubmit(Table.CLASSIFY)
        terms = [*here, p.LOOKUP.equals(_OPENING), *opening]
        yield flow(Table.CLASSIFY, priorities.ONLY, terms, [onward, back, *check])
        terms = [load.target.equals(load.value) for load in fixed]
        terms += [*here, p.LOOKUP.equals(_OVERFLOW), p.LEARNED.equals(0)]
        everything = replace(onward, same=(), limit=0)
        yield flow(Table.CLASSIFY, priorities.ONLY, terms, [everything])
