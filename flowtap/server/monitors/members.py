"""Read and write the members of a monitor, each call in one transaction."""

import datetime
import time
from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_utils import timeutils, uuidutils
from sqlalchemy.orm import Session

from flowtap import capacity
from flowtap.model.monitor import Health, Mode
from flowtap.server import errors
from flowtap.server.core import admission, export, monitor_admission
from flowtap.server.core.health import Fault
from flowtap.server.db import locks
from flowtap.server.db.models import FlowTap
from flowtap.server.db.news import News
from flowtap.server.db.numbers import Numbers
from flowtap.server.db.watches import Watches
from flowtap.server.monitors import db, remotes, rosters
from flowtap.server.monitors.definition import HELD, VITALS
from flowtap.server.monitors.models import FlowTapMember as Member
from flowtap.server.monitors.models import FlowTapMemberState as State
from flowtap.server.monitors.models import FlowTapMonitor as Monitor

Request = Mapping[str, Any]
View = dict[str, Any]

_MISSED_REPORTS, _SPARE_SECONDS = 2, 5
_EDITABLE = ("name", "weight", "admin_state_up")
_ARMS = ("port_id", "return_port_id")
_IDENTITY = ("id", "project_id", "monitor_id", "port_id", "remote")
_SHOWN = (
    *(*_IDENTITY, "return_port_id", *_EDITABLE),
    *("host", "health", "health_detail", "sources", "load"),
)


@db_api.retry_if_session_inactive()
def identify(context: Any, monitor_id: str, id: str) -> View:
    """Enough to judge the caller's rights by, without counting sources."""
    with db_api.CONTEXT_READER.using(context):
        columns = (getattr(Member, name) for name in _IDENTITY)
        return dict(_find(context, monitor_id, id, *columns)._mapping)


@db_api.retry_if_session_inactive()
def get(context: Any, monitor_id: str, id: str) -> View:
    with db_api.CONTEXT_READER.using(context):
        return _view(_find(context, monitor_id, id))


@db_api.retry_if_session_inactive()
def search(
    context: Any, monitor_id: str, marker: str | None, filters: Request, **query: Any
) -> list[View]:
    """None, for a project with which the monitor is only shared."""
    with db_api.CONTEXT_READER.using(context):
        filters = {**filters, "monitor_id": [db.find(context, monitor_id).id]}
        after = _find(context, monitor_id, marker) if marker else None
        rows = model_query.get_collection(
            context, Member, _view, filters, marker_obj=after, **query
        )
        return list(rows)


@db_api.retry_if_session_inactive()
def create(context: Any, monitor_id: str, request: Request) -> tuple[View, News]:
    arms = {name: request[name] for name in _ARMS if request[name]}
    monitor_admission.check_kind(arms, request["remote"])
    with db_api.CONTEXT_WRITER.using(context) as session:
        numbers = Numbers(session, [monitor_id], [locks.PROVIDER])
        watches = Watches(context, arms.values(), numbers)
        monitor = db.find(context, monitor_id)
        watches.learn([monitor.id])
        roster = watches.world.monitors[monitor.id]
        export.check_alike(roster, bool(request["remote"]))
        if request["remote"]:
            remotes.admit(session, roster, request["remote"])
            id = _add(session, monitor, request, Health.UP, 0)
            news = News()
            news.members[monitor.id].add(id)
            return _fresh_view(context, monitor.id, id), news
        ports = {
            name: admission.usable_port(watches.world, name, id, monitor.project_id)
            for name, id in arms.items()
        }
        port = ports["port_id"]
        monitor_admission.check_arms(roster, port, ports.get("return_port_id"))
        _check_free(session, monitor.id, arms.values())
        id = _add(session, monitor, request, Health.UNKNOWN, port.mtu)
        watches.enlist(port.id)
        news = watches.store()
        news.members[monitor.id].add(port.id)
        return _fresh_view(context, monitor.id, id), news


def _add(
    session: Session, monitor: Any, request: Request, health: Health, mtu: int
) -> str:
    id: str = uuidutils.generate_uuid()
    given = {name: request[name] for name in (*_ARMS, "remote", *_EDITABLE)}
    session.add(
        Member(id=id, project_id=monitor.project_id, monitor_id=monitor.id, **given)
    )
    session.flush()
    found = {"health": health.value, "health_detail": ""}
    session.add(State(member_id=id, mtu=mtu, in_trunk=False, **found))
    session.flush()
    return id


@db_api.retry_if_session_inactive()
def update(
    context: Any, monitor_id: str, id: str, request: Request
) -> tuple[View, News]:
    with db_api.CONTEXT_WRITER.using(context) as session:
        # So that no new channel is under way when a drained member shows 0 sources.
        locks.claim(session, [monitor_id])
        row = _find(context, monitor_id, id)
        row.update({name: request[name] for name in _EDITABLE if name in request})
        news = News()
        news.members[row.monitor_id].add(row.end)
        return _fresh_view(context, monitor_id, id), news


@db_api.retry_if_session_inactive()
def delete(context: Any, monitor_id: str, id: str) -> News:
    port_id = identify(context, monitor_id, id)["port_id"]
    with db_api.CONTEXT_WRITER.using(context) as session:
        locks.claim(session, [monitor_id])
        if port_id is None:
            news = News()
            rosters.remove(session, _find(context, monitor_id, id), news)
            return news
        watches = Watches(context, [port_id])
        identify(context, monitor_id, id)
        watches.dismiss(port_id, notify=False)
        return watches.store()


@db_api.retry_if_session_inactive()
def take_load(context: Any, member: View, report: Request) -> tuple[News, bool]:
    """Also returns whether the member's fault has changed."""
    now = timeutils.utcnow()
    load = {name: report[name] for name in report if name not in (*HELD, *VITALS)}
    load["reported_at"] = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    this = State.member_id == member["id"]
    news = News()
    with db_api.CONTEXT_WRITER.using(context) as session:
        its_mode = sa.select(Monitor.mode).filter_by(id=member["monitor_id"])
        query = sa.select(State.load, State.fault, its_mode.scalar_subquery())
        before, had, mode = session.execute(query.where(this)).first() or (None, "", "")
        load |= capacity.learn(before, report, time.time())
        changes = {"load": load, "capabilities": load["capabilities"], "fault": ""}
        if mode == Mode.PASSIVE:
            changes["fault"] = "" if report["running"] else Fault.ENGINE.value
            changes["due_at"] = now + datetime.timedelta(
                seconds=_MISSED_REPORTS * report["interval"] + _SPARE_SECONDS
            )
        session.execute(sa.update(State).where(this).values(changes))
    if before is None or before["capabilities"] != load["capabilities"]:
        news.members[member["monitor_id"]].add(member["port_id"])
    return news, changes["fault"] != had


@db_api.retry_if_session_inactive()
def mark_silent(context: Any) -> list[str]:
    """Mark the passive members whose report is overdue, and return their ports."""
    overdue = State.due_at < timeutils.utcnow()
    with db_api.CONTEXT_READER.using(context) as session:
        query: Any = sa.select(Member.id, Member.port_id).where(overdue)
        query = query.join(State, State.member_id == Member.id)
        found = dict(session.execute(query).all())
    if found:
        with db_api.CONTEXT_WRITER.using(context) as session:
            session.execute(
                sa.update(State)
                .where(State.member_id.in_(found), overdue)
                .values(fault=Fault.DAEMON.value, due_at=None)
            )
    return list(found.values())


def _check_free(session: Session, monitor_id: str, port_ids: Collection[str]) -> None:
    # A project cannot learn of the provider's inspection by making a port a member.
    # But the provider's own frames must not be sent round in a circle.
    serves_provider = session.scalar(
        sa.select(
            sa.exists().where(
                FlowTap.monitor_id == monitor_id, FlowTap.provider == sa.true()
            )
        )
    )
    counted = sa.true() if serves_provider else FlowTap.provider == sa.false()
    for id in port_ids:
        for role, condition in {
            "a member's": (Member.port_id == id) | (Member.return_port_id == id),
            "the destination of a contract": FlowTap.dst_port_id == id,
            "the source of a contract": (FlowTap.src_port_id == id) & counted,
        }.items():
            if session.scalar(sa.select(sa.exists().where(condition))):
                raise errors.FlowTapConflict(
                    reason=f"Port {id} is already {role}, and a member's port can "
                    "have no other role."
                )


def _find(context: Any, monitor_id: str, id: str, *columns: Any) -> Any:
    row = None
    if uuidutils.is_uuid_like(id) and uuidutils.is_uuid_like(monitor_id):
        query = model_query.query_with_hooks(context, Member)
        query = query.filter_by(id=id, monitor_id=monitor_id)
        row = (query.with_entities(*columns) if columns else query).one_or_none()
    if row is None:
        raise errors.FlowTapMemberNotFound(id=id, monitor=monitor_id)
    return row


def _fresh_view(context: Any, monitor_id: str, id: str) -> View:
    context.session.flush()
    context.session.expire_all()
    return _view(_find(context, monitor_id, id))


def _view(row: Any, fields: object = None) -> View:
    return {"tenant_id": row.project_id} | {name: getattr(row, name) for name in _SHOWN}
