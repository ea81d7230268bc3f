"""Delete the contracts and address books of deleted policies.

A worker of ``ftc serve`` may still be making some, and any process may die half
way, so a tombstone outlasts its policy and the sweep looks again.
"""

import contextlib
import datetime
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from oslo_utils import timeutils
from sqlalchemy.orm import Session

from flowtap.server import convergence, errors
from flowtap.server.books import db as books_db
from flowtap.server.books.models import FlowTapBook
from flowtap.server.contracts import objects
from flowtap.server.db.models import FlowTap
from flowtap.server.db.watches import Watches
from flowtap.server.policies.models import FlowTapPolicyTombstone as Tombstone

SWEEP_SECONDS = 5

_TOMBSTONE_LIFE = datetime.timedelta(days=1)
_AT_ONCE = 100


def delete(policy_id: str | None = None) -> None:
    """Those of one policy, if it has been deleted, or of all that have."""
    while found := convergence.read(_some, policy_id):
        _delete_at_once(found)
    for id in convergence.read(_books, policy_id):
        # Another process may be at it, or a worker of ftc serve at one more contract.
        with contextlib.suppress(errors.FlowTapBookNotFound, errors.FlowTapConflict):
            books_db.delete(n_context.get_admin_context(), id)


def sweep() -> None:
    with convergence.left_to_sweep():
        delete()
        _forget_old_tombstones()


def _some(session: Session, policy_id: str | None) -> dict[str, str]:
    """The source port of each."""
    query: Any = (
        sa.select(FlowTap.id, FlowTap.src_port_id)
        .join(Tombstone, Tombstone.project_id == FlowTap.project_id)
        .where(FlowTap.owner == Tombstone.policy_id, FlowTap.provider == sa.false())
        .limit(_AT_ONCE)
    )
    if policy_id is not None:
        query = query.where(Tombstone.policy_id == policy_id)
    return {row.id: row.src_port_id for row in session.execute(query)}


def _books(session: Session, policy_id: str | None) -> list[str]:
    query: Any = (
        sa.select(FlowTapBook.id)
        .join(Tombstone, Tombstone.project_id == FlowTapBook.project_id)
        .where(FlowTapBook.owner == Tombstone.policy_id)
    )
    if policy_id is not None:
        query = query.where(Tombstone.policy_id == policy_id)
    return list(session.scalars(query))


@db_api.retry_db_errors
def _delete_at_once(sources: dict[str, str]) -> None:
    context = n_context.get_admin_context()
    with db_api.CONTEXT_WRITER.using(context) as session:
        watches = Watches(context, set(sources.values()))
        for port_id, watch in watches.current.items():
            others = tuple(c for c in watch.contracts if c.id not in sources)
            watches.current[port_id] = replace(watch, contracts=others)
        events = objects.delete(context, id=list(sources))
        session.flush()
        news = watches.store()
    news.notifications += events
    convergence.announce(news)


@db_api.retry_db_errors
def _forget_old_tombstones() -> None:
    old = Tombstone.deleted_at < timeutils.utcnow() - _TOMBSTONE_LIFE
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        session.execute(sa.delete(Tombstone).where(old))
