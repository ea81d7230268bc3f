"""Take in what a shard says: what it has done, and what it has seen."""

import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_utils import timeutils, uuidutils
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Session

from flowtap.edge_sync import Call, Report
from flowtap.server import errors
from flowtap.server.db.prepared import HOST, IDS, among
from flowtap.server.edges.changes import LISTENING, Cause
from flowtap.server.edges.models import FlowTapEdge as Edge
from flowtap.server.edges.models import FlowTapEdgeChange as Change
from flowtap.server.edges.models import FlowTapEdgeDrops as Drops
from flowtap.server.edges.models import FlowTapShard as Shard

# After this, its projects go to the others, and it must start over when it is back.
_ABSENCE = datetime.timedelta(minutes=2)
_DROPS_KEPT = datetime.timedelta(days=7)

_SHARD = sa.select(Shard).where(Shard.edge_id.in_(IDS), Shard.host == HOST)


class Heard(NamedTuple):
    edge: Edge
    shard_id: str
    session: str
    bears_on_blocks: bool


@db_api.retry_if_session_inactive()
def hear(context: Any, call: Call) -> Heard:
    with db_api.CONTEXT_WRITER.using(context) as session:
        edge = _edge(session, call.edge)
        shard = session.scalar(_SHARD, among([str(edge.id)], host=call.host))
        if shard is None:
            shard = Shard(id=uuidutils.generate_uuid(), edge_id=edge.id, host=call.host)
            shard.drained = shard.is_ready = False
            shard.addresses, shard.packets = 0, {}
            session.add(shard)
        mode, causes = shard.mode, set()
        if shard.session != call.session:
            shard.session, shard.mode = uuidutils.generate_uuid(), None
            shard.seen_at, shard.hitters = _now(), []
        else:
            if call.done:
                done = Change.shard_id == shard.id, Change.number.in_(call.done)
                causes = set(session.scalars(sa.select(Change.cause).where(*done)))
                session.execute(sa.delete(Change).where(Change.number.in_(call.done)))
            if call.report:
                _take(session, shard, call.report)
        session.flush()
        session.expunge(edge)
        is_news = mode != shard.mode or Cause.PORT in causes
        return Heard(edge, shard.id, shard.session, is_news)


def _edge(session: Session, name: str) -> Edge:
    edges = session.scalars(sa.select(Edge)).all()
    found = [each for each in edges if name in ("", each.id, each.name)]
    if not found:
        raise errors.FlowTapEdgeNotFound(id=repr(name) if name else "of this cloud")
    if len(found) > 1:
        ids = ", ".join(str(each.id) for each in found)
        reason = f"Several edges match. Set [edge] name to one of {ids}."
        raise errors.FlowTapConflict(reason=reason)
    return found[0]


def _take(session: Session, shard: Shard, report: Report) -> None:
    shard.seen_at, shard.mode = _now(), report.mode and report.mode.value
    shard.is_ready = shard.is_ready or report.mode is not None
    shard.addresses, shard.packets = min(report.addresses, 2**31 - 1), report.packets
    shard.hitters = msgspec.to_builtins(report.hitters)
    rows = [
        {
            "edge_id": shard.edge_id,
            "address": each.address,
            "last_at": _now(),
            "project_id": each.project_id,
            "packets": each.packets,
            "examples": [[t.peer, t.protocol, t.port] for t in each.examples],
        }
        for each in sorted(report.drops, key=lambda each: each.address)
    ]
    if rows:
        insert = mysql.insert(Drops).values(rows)
        new = insert.inserted
        is_blank = sa.type_coerce(new.examples, sa.Text) == "[]"
        session.execute(
            insert.on_duplicate_key_update(
                packets=Drops.packets + new.packets,
                last_at=new.last_at,
                examples=sa.case((is_blank, Drops.examples), else_=new.examples),
            )
        )


@db_api.retry_if_session_inactive()
def sweep(context: Any) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        absent = Shard.seen_at < _now() - _ABSENCE, Shard.session.is_not(None)
        for shard in session.scalars(sa.select(Shard).where(*absent)):
            shard.session, shard.is_ready, shard.mode = None, False, None
        orphans = sa.select(Change.number).where(Change.shard_id.not_in(LISTENING))
        if numbers := session.scalars(orphans).all():
            session.execute(sa.delete(Change).where(Change.number.in_(numbers)))
        is_old = Drops.last_at < _now() - _DROPS_KEPT
        if session.scalar(sa.select(sa.exists().where(is_old))):
            session.execute(sa.delete(Drops).where(is_old))


def _now() -> datetime.datetime:
    now: datetime.datetime = timeutils.utcnow()
    return now.replace(microsecond=0)
