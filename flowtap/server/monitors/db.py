"""Read and write monitors, each call in one transaction."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_db import exception as db_exc
from oslo_utils import uuidutils
from sqlalchemy.orm import Session

from flowtap.model.contract import Delivery
from flowtap.model.monitor import MemberSelection
from flowtap.server import errors
from flowtap.server.core import monitor_admission
from flowtap.server.db import listing, locks
from flowtap.server.db.models import FlowTap
from flowtap.server.db.news import News
from flowtap.server.db.watches import Watches
from flowtap.server.monitors import rosters
from flowtap.server.monitors.models import (
    FlowTapMember,
    FlowTapMemberState,
    FlowTapMonitorVlans,
)
from flowtap.server.monitors.models import FlowTapMonitor as Monitor

Request = Mapping[str, Any]
View = dict[str, Any]

_EDITABLE = ("name", "description", "shared", "selection")
_SHOWN = ("id", "project_id", *_EDITABLE, "mode", "delivery", "revision_number")


def find(context: Any, id: str) -> Any:
    """One that the caller's project owns or that is shared; any for an admin."""
    return listing.find(context, Monitor, id, errors.FlowTapMonitorNotFound)


@db_api.retry_if_session_inactive()
def get(context: Any, id: str) -> View:
    with db_api.CONTEXT_READER.using(context):
        return _able(context, [_view(find(context, id))])[0]


@db_api.retry_if_session_inactive()
def search(context: Any, marker: str | None, **query: Any) -> list[View]:
    with db_api.CONTEXT_READER.using(context):
        after = find(context, marker) if marker else None
        rows = model_query.get_collection(
            context, Monitor, _view, marker_obj=after, **query
        )
        return _able(context, list(rows))


@db_api.retry_if_session_inactive()
def create(context: Any, request: Request) -> View:
    delivery = monitor_admission.delivery(
        request["mode"], request["shared"], request.get("delivery"), Delivery.PLAIN
    )
    with db_api.CONTEXT_WRITER.using(context) as session:
        row = Monitor(  # type: ignore[no-untyped-call]
            id=uuidutils.generate_uuid(),
            project_id=request["project_id"],
            mode=request["mode"],
            delivery=str(delivery),
            **{name: request[name] for name in _EDITABLE if name in request},
        )
        session.add(row)
        session.flush()
        session.add(FlowTapMonitorVlans(monitor_id=row.id))
        return _fresh_view(context, row)


@db_api.retry_if_session_inactive()
def update(context: Any, id: str, request: Request) -> tuple[View, News]:
    with db_api.CONTEXT_WRITER.using(context) as session:
        locks.claim(session, [id])
        row = find(context, id)
        new = {name: request.get(name, getattr(row, name)) for name in _EDITABLE}
        new["delivery"] = monitor_admission.delivery(
            row.mode, new["shared"], request.get("delivery"), row.delivery
        )
        changes = {name: new[name] for name in new if new[name] != getattr(row, name)}
        _check_changes(session, row, changes)
        row.update(changes)
        news = News()
        if "selection" in changes:
            news.members[row.id] = set()
        return _fresh_view(context, row), news


@db_api.retry_if_session_inactive()
def delete(context: Any, id: str) -> News:
    """Its members go with it."""
    with db_api.CONTEXT_READER.using(context) as session:
        port_ids = _member_ports(session, find(context, id).id)
    with db_api.CONTEXT_WRITER.using(context) as session:
        locks.claim(session, [id])
        watches = Watches(context, port_ids)
        row = find(context, id)
        if _is_used(session, row):
            raise errors.FlowTapConflict(
                reason=f"Monitor {id} is in use. Delete its contracts, or give them "
                "another destination, first."
            )
        if _member_ports(session, row.id) != port_ids:
            raise db_exc.RetryRequest(LookupError("the members have changed"))
        for port_id in port_ids:
            watches.dismiss(port_id, notify=True)
        farewells = News()
        for member in _remotes(session, row.id):
            farewells.notifications.append(rosters.farewell(member))
            rosters.remove(session, member, farewells)
        locks.forget(session, row.id)
        session.delete(row)
        news = watches.store()
        news.notifications += farewells.notifications
        return news


def _check_changes(session: Session, row: Any, changes: Request) -> None:
    foreign = FlowTap.project_id != row.project_id
    if changes.get("shared") is False and _is_used(session, row, foreign):
        reason = "is used by other projects, so it must stay shared"
    elif "delivery" in changes and _is_used(session, row):
        reason = f"is in use, so its delivery cannot become {changes['delivery']}"
    elif changes.get("delivery") == Delivery.MAC_REWRITE and _remotes(session, row.id):
        reason = "has remote members, which have no MAC to which to address frames"
    elif changes.get("selection", MemberSelection.LOCAL) != MemberSelection.LOCAL and (
        _is_used(session, row, FlowTap.rules_digest.is_not(None))
    ):
        reason = "has contracts with rules, so its selection must stay local"
    else:
        return
    raise errors.FlowTapConflict(reason=f"Monitor {row.id} {reason}.")


def _is_used(session: Session, row: Any, *where: Any) -> bool:
    exists = sa.exists().where(FlowTap.monitor_id == row.id, *where)
    return bool(session.scalar(sa.select(exists)))


def _member_ports(session: Session, id: str) -> set[str]:
    query = sa.select(FlowTapMember.port_id).filter_by(monitor_id=id)
    return set(filter(None, session.scalars(query)))


def _remotes(session: Session, id: str) -> list[FlowTapMember]:
    query = sa.select(FlowTapMember).filter_by(monitor_id=id, port_id=None)
    return list(session.scalars(query))


def _fresh_view(context: Any, row: Any) -> View:
    id = row.id
    context.session.flush()
    context.session.expire_all()
    return _able(context, [_view(find(context.elevated(), id))])[0]


def _able(context: Any, views: list[View]) -> list[View]:
    """Add to each the capabilities of its ablest member that is not drained."""
    best: dict[str, list[str]] = {}
    for id, capabilities in context.session.execute(
        sa.select(FlowTapMember.monitor_id, FlowTapMemberState.capabilities)
        .join(FlowTapMemberState, FlowTapMemberState.member_id == FlowTapMember.id)
        .where(FlowTapMember.monitor_id.in_([view["id"] for view in views]))
        .where(FlowTapMember.admin_state_up)
    ):
        best[id] = max(best.get(id, []), capabilities or [], key=len)
    return [view | {"capabilities": best.get(view["id"])} for view in views]


def _view(row: Any, fields: object = None) -> View:
    view = {name: getattr(row, name) for name in _SHOWN}
    view["tenant_id"] = row.project_id
    for name in ("created_at", "updated_at"):
        moment = getattr(row, name)
        view[name] = moment and moment.strftime("%Y-%m-%dT%H:%M:%SZ")
    return view
