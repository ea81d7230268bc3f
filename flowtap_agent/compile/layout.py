"""What each table may match and where it may send a frame. Every flow is checked."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap.model.filter import fields
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import (
    Action,
    Bits,
    Clone,
    Learn,
    NewPass,
    Resubmit,
    SwitchFlow,
    Tally,
    Term,
    Track,
    joined,
)
from flowtap_agent.compile.pipeline import Table


class LayoutError(Exception):
    """A flow does what its table must not. It is a fault of the compiler."""


class _Role(NamedTuple):
    matches: frozenset[str]
    #: The tables that it resubmits to, or learns flows into.
    reaches: frozenset[int]


def _role(matches: Iterable[Bits | str], reaches: Iterable[int] = ()) -> _Role:
    names = (each if isinstance(each, str) else each.field for each in matches)
    return _Role(frozenset(names), frozenset(reaches))


_HEADERS = {name for f in fields.FIELDS.values() for name in f.openflow.values()}
_CONTRACT = (p.CONTRACT, p.INGRESS)
_STAGE = (p.SOURCE, p.POSITION)
# A monitor's own port may be watched, so whatever sends to one can start a chain.
_TO_MONITOR = (Table.STEP, Table.SPREAD, Table.POOL, Table.MEMBER)
_WIRES = (ovs.LOCAL_SWITCHING, ovs.BASE_INGRESS_TABLE)
_ADDRESS = ("reg15", "xxreg3")
_TO_PORT = (p.ETH_DST, p.TCI, p.NEUTRON_NETWORK, p.IN_PORT, p.FLAGS)

_ROLES: dict[int, _Role] = {
    ovs.LOCAL_SWITCHING: _role(
        [p.IN_PORT, p.FLAGS, p.TCI, p.ETH_SRC],
        [*_WIRES, Table.TUNNEL, Table.RETURNED, Table.STEP, Table.METER],
    ),
    ovs.BASE_INGRESS_TABLE: _role(
        [p.NEUTRON_PORT, p.FLAGS, p.ETH_DST], [Table.STEP, Table.BATCH]
    ),
    **{
        table: _role(_TO_PORT, [table, Table.ORIGIN, Table.STEP])
        for table in (
            ovs.TRANSIENT_TABLE,
            ovs.LOCAL_MAC_DIRECT,
            ovs.TRANSIENT_EGRESS_TABLE,
            ovs.ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE,
        )
    },
    Table.TUNNEL: _role(
        [p.TUNNEL_ID, "tun_ipv4_src", "tun_ipv6_src"], [Table.RETURNED, Table.STEP]
    ),
    Table.RETURNED: _role(
        [p.CHANNEL, p.INGRESS, p.TCI, p.ETH_TYPE, p.ETH_DST],
        [Table.PASSED, Table.GUARD, Table.STEP],
    ),
    Table.GUARD: _role([p.FLAGS, *_HEADERS], [Table.STEP]),
    Table.ORIGIN: _role([p.IN_PORT, p.TCI], [Table.SWITCH]),
    Table.SWITCH: _role(
        [p.ETH_DST, p.ETH_TYPE, p.TCI], [Table.ADOPTED, Table.SENDER, Table.RECIPIENT]
    ),
    Table.SENDER: _role([p.IN_PORT, p.ETH_SRC, p.SOURCE], [Table.ADOPTED]),
    Table.RECIPIENT: _role(
        [p.FLAGS, p.NETWORK, p.SOURCE, p.ETH_SRC, p.ETH_DST],
        [Table.ENTER, Table.BATCH],
    ),
    Table.ENTER: _role([p.SOURCE, p.IN_PORT, p.TCI], [Table.STEP]),
    Table.STEP: _role(
        [*_STAGE, p.FLAGS, *_HEADERS],
        [
            *(Table.CLASSIFY, Table.SCREEN, Table.DELIVER, Table.RESUME),
            *(Table.TRACK, Table.ASK, Table.BORROWED),
        ],
    ),
    Table.CLASSIFY: _role(
        [*_STAGE, p.FLAGS, p.LOOKUP, *_HEADERS], [Table.CLASSIFY, Table.BORROWED]
    ),
    Table.SCREEN: _role([p.CONTRACT, p.ETH_SRC, p.ETH_TYPE, p.TCI], [Table.DELIVER]),
    Table.DELIVER: _role(
        [*_CONTRACT, p.FLAGS], [Table.METER, Table.REMEMBER, *_TO_MONITOR]
    ),
    Table.METER: _role(
        [*_CONTRACT, p.SOURCE],
        [Table.ANSWER, Table.METER, Table.ASK, Table.CAPTURE, *_TO_MONITOR],
    ),
    Table.REMEMBER: _role(
        [p.SOURCE, p.INGRESS, p.FLAGS, p.ETH_TYPE, p.FRAGMENT, "ip_proto"],
        [Table.PASSED],
    ),
    Table.RESUME: _role([p.THEN, p.SOURCE], _WIRES),
    Table.SPREAD: _role([p.ETH_TYPE, p.FRAGMENT]),
    Table.POOL: _role([*p.POOL, p.BUCKET]),
    Table.MEMBER: _role([*_CONTRACT, p.MEMBER], [Table.STEP]),
    Table.ANSWER: _role([p.ETH_DST]),
    Table.BATCH: _role([p.NETWORK, p.BATCH], [Table.ENTER, Table.STEP]),
    Table.TRACK: _role([p.FLAGS, *_HEADERS], [Table.TRACKED, Table.JUDGE]),
    Table.TRACKED: _role(
        ["ct_state", "ct_mark", *_HEADERS], [Table.TRACK, Table.JUDGE]
    ),
    Table.JUDGE: _role(_STAGE, [Table.OWN, Table.LOCATE, Table.TRIAGE]),
    Table.OWN: _role([*_STAGE, *_HEADERS]),
    Table.LOCATE: _role(
        [*p.BOOK, p.FLAGS, p.INGRESS, *_HEADERS],
        [Table.NEIGHBOUR, Table.PEER, Table.ROLE],
    ),
    Table.NEIGHBOUR: _role([*_STAGE, p.FLAGS, *_ADDRESS]),
    Table.PEER: _role([*p.BOOK, p.FLAGS, *_ADDRESS], [Table.ROLE]),
    Table.ROLE: _role([p.PROFILE, *p.POOL]),
    Table.TRIAGE: _role(
        [p.FLAGS, p.INGRESS, *_HEADERS], [Table.RULE, Table.NAMED, Table.VERDICT]
    ),
    Table.RULE: _role([p.PROFILE, *p.POOL, p.FLAGS, p.INGRESS, p.LOOKUP, *_HEADERS]),
    Table.VERDICT: _role(
        [p.FLAGS, p.ETH_TYPE], [Table.NOTICE, Table.SCREEN, Table.DELIVER, Table.STEP]
    ),
    Table.NOTICE: _role([*_CONTRACT, p.FLAGS, p.LOOKUP, *_HEADERS], [Table.METER]),
    Table.ASK: _role(_CONTRACT, [Table.METER, Table.STEP]),
    Table.NAMED: _role([*_CONTRACT, p.FLAGS, *_HEADERS], [Table.RULE]),
}
# Only the switch writes these, as it learns.
_LEARNED_ONLY = _role([])


def flow(
    table: int,
    priority: int,
    terms: Iterable[Term],
    actions: Iterable[Action],
    tally: Tally | None = None,
    max_kbps: int | None = None,
) -> SwitchFlow:
    made = SwitchFlow(table, priority, joined(terms), tuple(actions), tally, max_kbps)
    role = _ROLES.get(table, _LEARNED_ONLY)
    for name, _, _ in made.match:
        if name not in role.matches:
            raise LayoutError(f"table {table!r} may not match {name}")
    for target in _targets(made.actions):
        if target not in role.reaches:
            raise LayoutError(f"table {table!r} may not reach table {target!r}")
    return made


@functools.lru_cache(maxsize=1024)
def _targets(actions: tuple[Action, ...]) -> list[int]:
    found: list[int] = []
    for action in actions:
        if isinstance(action, (Resubmit, Learn, Track)):
            found.append(action.table)
        elif isinstance(action, NewPass):
            found.append(Table.BATCH)
        elif isinstance(action, Clone):
            found += _targets(action.actions)
    return found
