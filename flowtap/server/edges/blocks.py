"""Keep the status of contracts that block true to what the edges enforce."""

import datetime
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from neutron_lib.db.standard_attr import StandardAttribute
from oslo_utils import timeutils
from sqlalchemy.orm import Session

from flowtap.model.contract import Action, Status
from flowtap.model.edge import EXPORT_SECONDS
from flowtap.model.rules import Mode
from flowtap.server import convergence
from flowtap.server.core.status import UNCONFIRMED, Standing, worst
from flowtap.server.core.watch import Watch
from flowtap.server.db.models import FlowTap, FlowTapProgress
from flowtap.server.edges import db, standing, territory
from flowtap.server.edges.changes import Cause
from flowtap.server.edges.models import FlowTapEdge as Edge
from flowtap.server.edges.models import FlowTapEdgeChange as Change
from flowtap.server.neutron_private import (
    FloatingIP,
    IPAllocation,
    PortForwarding,
    Subnet,
)

_UNGUARDED = Status.DOWN, "The port has no public address that an edge guards."
_AUDITS = Status.DOWN, "The edge only audits, so it drops nothing."
_EXPORTED = Status.BUILD, "Waiting for the rules that the router was given to expire."
# An export may take a moment to reach the router.
_EXPORT_LASTS = datetime.timedelta(seconds=EXPORT_SECONDS + 10)

_BLOCKS: Any = (
    sa.select(
        FlowTap.id, FlowTap.src_port_id, StandardAttribute.updated_at, FlowTapProgress
    )
    .join(FlowTapProgress, FlowTapProgress.flowtap_id == FlowTap.id)
    .join(StandardAttribute, StandardAttribute.id == FlowTap.standard_attr_id)
    .where(FlowTap.action == Action.BLOCK.value, FlowTap.admin_state_up == sa.true())
)


def review() -> None:
    found: dict[str, dict[tuple[str, str], Standing]] = convergence.read(_changed)

    def amend(watch: Watch) -> Watch:
        progress = dict(watch.progress)
        for (id, mark), (status, detail) in found[watch.port_id].items():
            # It may have changed since it was read.
            if id in progress and progress[id].fingerprint == mark:
                progress[id] = replace(
                    progress[id], status=status, status_detail=detail
                )
        return replace(watch, progress=progress)

    convergence.amend(found, amend)


def _changed(session: Session) -> dict[str, dict[tuple[str, str], Standing]]:
    rows = session.execute(_BLOCKS).all()
    standings = defaultdict(list)
    for edge in session.scalars(sa.select(Edge)).all() if rows else ():
        for id, one in _at(session, edge, rows):
            standings[id].append(one)
    found: dict[str, dict[tuple[str, str], Standing]] = defaultdict(dict)
    for row in rows:
        old, new = row.FlowTapProgress, worst(standings[row.id] or [_UNGUARDED])
        if (old.status, old.status_detail) != new:
            found[row.src_port_id][row.id, old.fingerprint] = new
    return found


def _at(session: Session, edge: Edge, rows: Any) -> Iterator[tuple[str, Standing]]:
    shards = db.shards_of(session, edge.id)
    whole = _AUDITS if edge.mode == Mode.AUDIT else standing.of_edge(edge, shards)
    query = sa.select(Change.subject).filter_by(cause=Cause.PORT.value)
    query = query.where(Change.shard_id.in_([s.id for s in shards if not s.drained]))
    pending = set(session.scalars(query))
    guarded = _guarded(session, edge.network_id, {row.src_port_id for row in rows})
    for row in (row for row in rows if row.src_port_id in guarded):
        yield row.id, whole
        if row.src_port_id in pending:
            yield row.id, UNCONFIRMED
        if edge.exported_at:
            last_without = min(edge.exported_at, row.updated_at)
            if timeutils.utcnow() < last_without + _EXPORT_LASTS:
                yield row.id, _EXPORTED


def _guarded(session: Session, external_id: str, port_ids: set[str]) -> set[str]:
    is_ours = FloatingIP.floating_network_id == external_id
    forwarded = PortForwarding.internal_neutron_port_id
    query: Any = sa.union(
        sa.select(IPAllocation.port_id)
        .join(Subnet, Subnet.id == IPAllocation.subnet_id)
        .where(IPAllocation.port_id.in_(port_ids), territory.is_guarded(external_id)),
        sa.select(FloatingIP.fixed_port_id).where(
            FloatingIP.fixed_port_id.in_(port_ids), is_ours
        ),
        sa.select(forwarded)
        .join(FloatingIP, FloatingIP.id == PortForwarding.floatingip_id)
        .where(forwarded.in_(port_ids), is_ours),
    )
    return set(session.scalars(query))
