"""Answer a shard's call with the rules that it lacks."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap import edge_sync
from flowtap.edge_sync import Answer, Call
from flowtap.model.contract import FailureMode
from flowtap.model.rules import Mode
from flowtap.model.rules.books import spelt
from flowtap.server.db.models import ISOLATES, FlowTap
from flowtap.server.db.prepared import IDS, among
from flowtap.server.edges import effects, territory
from flowtap.server.edges.changes import Cause
from flowtap.server.edges.models import FlowTapEdge as Edge
from flowtap.server.edges.models import FlowTapEdgeChange as Change
from flowtap.server.edges.models import FlowTapShard as Shard
from flowtap.server.edges.survey import survey
from flowtap.server.edges.territory import FIXED, PAIRS, Spot
from flowtap.server.neutron_private import IPAllocation, PortRow, Subnet

_CHANGES_AT_ONCE = 2000
ADDRESSES_IN_A_PAGE = 500
_LONGEST_PAGE = 10_000

_CHANGES = (
    sa.select(Change.number, Change.cause, Change.subject)
    .where(Change.shard_id.in_(IDS))
    .order_by(Change.number)
    .limit(_CHANGES_AT_ONCE)
)
_MORE_ISOLATIONS_THAN_A_PAGE: Any = (
    sa.select(FlowTap.id).where(ISOLATES).offset(ADDRESSES_IN_A_PAGE).limit(1)
)
_SERVING = (
    sa.select(Shard.host)
    .where(Shard.edge_id.in_(IDS), Shard.is_ready, ~Shard.drained)
    .order_by(Shard.host)
)


def answer(
    session: Session, call: Call, found: Edge, shard_id: str, token: str
) -> Answer:
    """``token`` is the shard's session, which must have been committed before."""
    reply = Answer(
        *(str(found.id), token, Mode(found.mode), FailureMode(found.failure_mode)),
        shards=list(session.scalars(_SERVING, among([str(found.id)]))),
    )
    after = call.after if token == call.session else ""
    changes = session.execute(_CHANGES, among([shard_id])).all()
    reply.changes = [change.number for change in changes]
    spots = effects.touched(session, found.network_id, changes)
    if after == "" or any(change.cause == Cause.SUBNETS for change in changes):
        reply.subnets = territory.subnets(session, found.network_id)
    if call.subnet_ids:
        asked = Subnet.id.in_(call.subnet_ids)
        spots |= territory.spots(
            session.execute(_allocated(found.network_id).where(asked))
        )
        spots |= _paired(session, found.network_id, asked)
    last = None
    if after is not None:
        page, last = _page(session, found.network_id, after)
        spots |= page
    if after == "":
        spots |= _paired(session, found.network_id, sa.true())
    _fill(reply, session, found.network_id, spots)
    most = max((len(group.rules) for group in reply.groups), default=0)
    reply.cursor = last and f"{last} {most // edge_sync.RULE.size}"
    return reply


def _page(session: Session, external_id: str, cursor: str) -> tuple[set[Spot], str]:
    """The next addresses, and the last of them if more may follow.

    Each page reads the members of its remote groups anew. So the cursor also tells the
    most rules that an address had in the page before, and this one is as long as that.
    """
    after, _, rules = cursor.partition(" ")
    length = int(rules) if rules.isdecimal() else 0
    length = min(length, _LONGEST_PAGE)
    # Each isolated port has a group's members narrowed for itself alone.
    if length <= ADDRESSES_IN_A_PAGE or session.scalar(_MORE_ISOLATIONS_THAN_A_PAGE):
        length = ADDRESSES_IN_A_PAGE
    key = IPAllocation.ip_address
    query = _allocated(external_id).where(key > after).order_by(key)
    rows = session.execute(query.limit(length)).all()
    return territory.spots(rows), rows[-1].ip_address if len(rows) == length else ""


def _allocated(external_id: str) -> Any:
    query = FIXED.join(Subnet, Subnet.id == IPAllocation.subnet_id)
    return query.where(territory.is_guarded(external_id))


def _paired(session: Session, external_id: str, condition: Any) -> set[Spot]:
    guarded = sa.select(Subnet.network_id).where(
        territory.is_guarded(external_id), condition
    )
    pairs = territory.spots(
        session.execute(PAIRS.where(PortRow.network_id.in_(guarded)))
    )
    return territory.within(session, external_id, pairs)


def _fill(
    reply: Answer, session: Session, external_id: str, spots: Collection[Spot]
) -> None:
    findings, alike = survey(session, external_id, spots), defaultdict(list)
    for prefix, (project_id, rules) in findings.items():
        kind = prefix.version, prefix.num_addresses == 1
        alike[project_id, tuple(rules), kind].append(spelt(prefix))
    reply.groups = [
        edge_sync.Group(project_id, edge_sync.pack(rules), addresses)
        for (project_id, rules, _), addresses in alike.items()
    ]
    reply.gone = [spelt(s.prefix) for s in spots if s.prefix not in findings]
