"""Admit remote members, and keep them within what the operator allows."""

import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_config import cfg
from sqlalchemy.orm import Session

from flowtap.model.remote import Remote
from flowtap.server import errors
from flowtap.server.core import export
from flowtap.server.core.world import Roster
from flowtap.server.db import dues, locks
from flowtap.server.db.models import FlowTapDue, FlowTapNode
from flowtap.server.db.news import News
from flowtap.server.monitors import rosters
from flowtap.server.monitors.models import FlowTapMember as Member
from flowtap.server.monitors.models import FlowTapMemberState as State
from flowtap.server.neutron_private import Agent

_ALL: Any = (
    sa.select(Member.__table__, State.health)
    .join(State, State.member_id == Member.id)
    .where(Member.remote.is_not(None))
)


def admit(session: Session, roster: Roster, text: str) -> None:
    """The caller holds a lock that all new members take."""
    remote = Remote.parse(text)
    export.check(roster, remote, _bounds(session))
    # Otherwise a project could pass its frames off as another's.
    rivals = (Member.monitor_id == roster.id) | (Member.project_id != roster.project_id)
    texts = session.scalars(sa.select(Member.remote).where(rivals))
    if remote in map(Remote.parse, filter(None, texts)):
        raise errors.FlowTapConflict(
            reason=f"{text} is already a member of this monitor, or of another "
            "project's. Choose another key."
        )


@db_api.retry_if_session_inactive()
def review(context: Any) -> News:
    """Follow a change of ``export_networks``, or of the nodes' addresses."""
    news = News()
    with db_api.CONTEXT_READER.using(context) as session:
        changes = _changes(session)
    if not changes:
        return news
    with db_api.CONTEXT_WRITER.using(context) as session:
        monitor_ids = {member.monitor_id for member, _ in changes}
        locks.claim(session, monitor_ids)
        for member, facts in changes:
            state = sa.update(State).filter_by(member_id=member.id).values(facts)
            session.execute(state)
            news.notifications.append(rosters.health_update(member, facts))
        cause = dues.Cause.MONITOR.value
        session.add_all(FlowTapDue(cause=cause, subject=id) for id in monitor_ids)
    return news


def _changes(session: Session) -> list[tuple[Any, Mapping[str, str]]]:
    if not (members := session.execute(_ALL).all()):
        return []
    bounds = _bounds(session)
    verdicts = ((m, *export.health(Remote.parse(m.remote), bounds)) for m in members)
    return [
        (member, {"health": health.value, "health_detail": detail})
        for member, health, detail in verdicts
        if health != member.health
    ]


def _bounds(session: Session) -> export.Bounds:
    # Neutron's agents also name the nodes that do not run FlowTap.
    agents: Any = sa.select(Agent.configurations)
    theirs = (json.loads(text).get("tunneling_ip") for text in session.scalars(agents))
    nodes = {*theirs, *session.scalars(sa.select(FlowTapNode.address))}
    return export.Bounds(cfg.CONF.flowtap.export_networks, set(filter(None, nodes)))
