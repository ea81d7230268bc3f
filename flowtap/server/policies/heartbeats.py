"""Hear from ``ftc serve``, tell it what has changed, and notice when it is silent."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from neutron_lib.db.standard_attr import StandardAttribute
from oslo_utils import timeutils
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Session

from flowtap.server.books.models import FlowTapBook as Book
from flowtap.server.core.world import fingerprint
from flowtap.server.db.models import FlowTap, FlowTapProgress
from flowtap.server.db.news import News
from flowtap.server.monitors.models import FlowTapMember as Member
from flowtap.server.monitors.models import FlowTapMemberState as State
from flowtap.server.monitors.models import FlowTapMonitor as Monitor
from flowtap.server.neutron_private import (
    FloatingIP,
    Network,
    PortRow,
    Router,
    SecurityGroup,
    Subnet,
)
from flowtap.server.policies import db
from flowtap.server.policies.models import FlowTapHeartbeat as Heartbeat
from flowtap.server.policies.models import FlowTapPolicy as Policy
from flowtap.server.policies.models import FlowTapPolicyReport as Report
from ftc.stored.policies import Status

_NAME = "ftc serve"
_PATIENCE = datetime.timedelta(seconds=20)
_UNSERVED = {
    "status": Status.DEGRADED.value,
    "status_detail": "ftc serve has stopped reporting. The policy's contracts stay as "
    "they are, and no change is followed. Ask the cloud's operator to look at it.",
}
# What a policy can read, and each change of which raises a revision number.
_STAMPED = (PortRow, FlowTap)
_OTHERS = (Network, Subnet, Router, FloatingIP, SecurityGroup, Policy)
_BOOKS: Any = sa.select(Book.project_id, Book.revision).order_by(Book.id)


@db_api.retry_db_errors
def beat() -> None:
    now = timeutils.utcnow()
    insert = mysql.insert(Heartbeat).values(name=_NAME, seen_at=now)
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        session.execute(insert.on_duplicate_key_update(seen_at=now))


@db_api.retry_db_errors
def notice_silence() -> News:
    """No policy stays ``ACTIVE`` while nothing keeps it true."""
    is_heard = sa.exists().where(Heartbeat.seen_at >= timeutils.utcnow() - _PATIENCE)
    untrue = Report.status == Status.ACTIVE.value, ~is_heard
    news, context = News(), n_context.get_admin_context()
    with db_api.CONTEXT_READER.using(context) as session:
        query: Any = sa.select(Policy.id, Policy.project_id, Report.status)
        query = query.join(Report, Report.policy_id == Policy.id).where(*untrue)
        found = [dict(row._mapping) for row in session.execute(query)]
    for before in found:
        with db_api.CONTEXT_WRITER.using(context) as session:
            update = sa.update(Report).filter_by(policy_id=before["id"])
            if session.execute(update.where(*untrue).values(_UNSERVED)).rowcount:
                news.notifications += db.news_of(before, _UNSERVED).notifications
    return news


def marks(session: Session) -> dict[str, str]:
    """For each project with a policy, a value that changes with what that can read."""
    projects: Any = sa.select(Policy.project_id)
    parts = _parts(session, projects, (*_STAMPED, *_OTHERS))
    for query in (
        _statuses(Policy, Report, Report.policy_id),
        _statuses(FlowTap, FlowTapProgress, FlowTapProgress.flowtap_id).where(
            FlowTap.project_id.in_(projects)
        ),
    ):
        for project, *counts in session.execute(query):
            parts[project].append(counts)
    for project, *revision in session.execute(_BOOKS):
        parts[project].append(revision)
    return {
        project: fingerprint(parts[project], parts[None])[:16]
        for project in session.scalars(projects.distinct())
    }


def mark_of_the_rest(session: Session, project_id: str) -> str:
    """Changes with what a policy can read, besides what has stamps."""
    parts = _parts(session, [project_id], _OTHERS)
    return fingerprint(parts[project_id], parts[None])[:16]


def mark_of_contracts(session: Session, project_id: str) -> str:
    queries = (
        _revisions(FlowTap),
        _statuses(FlowTap, FlowTapProgress, FlowTapProgress.flowtap_id),
    )
    own = (query.where(FlowTap.project_id == project_id) for query in queries)
    return fingerprint([list(row) for each in own for row in session.execute(each)])[
        :16
    ]


def _parts(
    session: Session, projects: Any, models: Iterable[Any]
) -> dict[str | None, list[object]]:
    """By project, and under None for the shared monitors."""
    parts: dict[str | None, list[object]] = defaultdict(list)
    for model in models:
        query = _revisions(model).where(model.project_id.in_(projects))
        for project, *sums in session.execute(query):
            parts[project].append(sums)
    members = (
        sa.select(
            Monitor.project_id, sa.func.count(), sa.func.sum(Member.admin_state_up)
        )
        .add_columns(sa.func.sum(sa.func.length(State.capabilities)))
        .join(Member, Member.monitor_id == Monitor.id)
        .join(State, State.member_id == Member.id)
        .group_by(Monitor.project_id)
        .order_by(Monitor.project_id)
    )
    for query in (_revisions(Monitor), members):
        query = query.add_columns(Monitor.shared).group_by(Monitor.shared)
        for project, *sums, is_shared in session.execute(query):
            parts[None if is_shared else project].append(sums)
    return parts


def _revisions(model: Any) -> Any:
    sums = map(sa.func.sum, (StandardAttribute.id, StandardAttribute.revision_number))
    return (
        sa.select(model.project_id, *sums)
        .join(StandardAttribute, StandardAttribute.id == model.standard_attr_id)
        .group_by(model.project_id)
        .order_by(model.project_id)
    )


def _statuses(model: Any, state: Any, key: Any) -> Any:
    return (
        sa.select(model.project_id, state.status, sa.func.count())
        .join(state, key == model.id)
        .group_by(model.project_id, state.status)
        .order_by(state.status)
    )
