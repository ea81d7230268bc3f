"""Keep track of which nodes are heard from."""

import datetime
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_config import cfg
from oslo_utils import timeutils

from flowtap.server.db.models import FlowTapInvolvement, FlowTapNode
from flowtap.sync import IDLE_SECONDS, Node


@db_api.retry_if_session_inactive()
def check_in(context: Any, node: Node, idle: bool) -> bool:
    """Record a node as alive. True if it is new, back, or at another address."""
    # An idle node counts as alive until its next check-in is due.
    seen_at = timeutils.utcnow() + datetime.timedelta(seconds=IDLE_SECONDS * idle)
    fresh = {"address": node.address, "silent": False, "seen_at": seen_at}
    with db_api.CONTEXT_WRITER.using(context) as session:
        unchanged = session.execute(
            sa.update(FlowTapNode)
            .filter_by(host=node.host, address=node.address, silent=False)
            .values(fresh)
        )
    if unchanged.rowcount:
        return False
    # Apart, since an update that finds no row locks a gap against other inserts.
    with db_api.CONTEXT_WRITER.using(context) as session:
        session.merge(FlowTapNode(host=node.host, **fresh))
    return True


@db_api.retry_if_session_inactive()
def expect(context: Any) -> None:
    """Start the clock for hosts that have work and never checked in."""
    with db_api.CONTEXT_WRITER.using(context) as session:
        # Apart, since then the database skips through the index from host to host.
        busy = set(session.scalars(sa.select(FlowTapInvolvement.host).distinct()))
        session.add_all(
            FlowTapNode(host=host, silent=False, seen_at=timeutils.utcnow())
            for host in busy - set(session.scalars(sa.select(FlowTapNode.host)))
        )


@db_api.retry_if_session_inactive()
def mark_silent(context: Any) -> list[str]:
    """Mark the hosts that have just run out of time, and return them."""
    patience = datetime.timedelta(seconds=cfg.CONF.flowtap.node_down_time)
    overdue = sa.and_(
        FlowTapNode.silent == sa.false(),
        FlowTapNode.seen_at < timeutils.utcnow() - patience,
    )
    with db_api.CONTEXT_READER.using(context) as session:
        hosts = list(session.scalars(sa.select(FlowTapNode.host).where(overdue)))
    if hosts:
        with db_api.CONTEXT_WRITER.using(context) as session:
            session.execute(
                sa.update(FlowTapNode)
                .where(FlowTapNode.host.in_(hosts), overdue)
                .values(silent=True)
            )
    return hosts
