"""Put a query to a monitor's members, and gather their answers."""

import base64
import datetime
import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_utils import timeutils, uuidutils
from sqlalchemy.orm import Session

from flowtap.model import limits
from flowtap.model.contract import Status
from flowtap.server import errors
from flowtap.server.db import listing
from flowtap.server.db.listing import View
from flowtap.server.logs import definition
from flowtap.server.logs.models import FlowTapLogPart as Part
from flowtap.server.logs.models import FlowTapLogQuery as Query
from flowtap.server.monitors import db as monitors_db
from flowtap.server.monitors.models import FlowTapMember as Member

_PATIENCE = datetime.timedelta(seconds=10)
_LIFETIME = datetime.timedelta(seconds=60)


@db_api.retry_if_session_inactive()
def create(context: Any, request: Mapping[str, Any]) -> View:
    project_id = request["project_id"]
    with db_api.CONTEXT_WRITER.using(context) as session:
        monitor = monitors_db.find(context, request["monitor_id"])
        daemons: Any = sa.select(Member.id).filter_by(monitor_id=monitor.id)
        members = list(session.scalars(daemons.where(Member.load.is_not(None))))
        if not members:
            raise errors.FlowTapConflict(
                reason=f"No member of monitor {monitor.name or monitor.id} runs "
                "flowtap-monitor, so it has no logs to give."
            )
        cursors = (
            {id: {} for id in members}
            if not request["marker"]
            else _cursors(request, members)
        )
        _make_room(session, project_id)
        row = Query(
            id=uuidutils.generate_uuid(),
            project_id=project_id,
            monitor_id=monitor.id,
            created_at=timeutils.utcnow(),
            serial=time.time_ns() // 1000,
        )
        session.add(row)
        session.flush()
        terms = {name: _plain(request[name]) for name in definition.TERMS}
        terms["limit"] = max(request["limit"] // (len(cursors) or 1), 1)
        terms["bytes"] = limits.LOG_PAGE_BYTES // (len(cursors) or 1)
        session.add_all(
            Part(query_id=row.id, member_id=id, question=terms | {"cursor": cursor})
            for id, cursor in cursors.items()
        )
        return _view(session, row)


@db_api.retry_if_session_inactive()
def get(context: Any, id: str) -> View:
    with db_api.CONTEXT_READER.using(context) as session:
        row = listing.find(context, Query, id, errors.FlowTapLogQueryNotFound)
        return _view(session, row)


@db_api.retry_if_session_inactive()
def answer(context: Any, member_id: str, pages: Sequence[Mapping[str, Any]]) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        for page in pages:
            part = sa.update(Part).filter_by(query_id=page["id"], member_id=member_id)
            session.execute(part.values(answer=page))


def unanswered(session: Session, member_id: str) -> list[View]:
    query: Any = (
        sa.select(Part.query_id, Part.question)
        .join(Query, Query.id == Part.query_id)
        .where(Part.member_id == member_id, Part.answer.is_(None))
        .where(Query.created_at > timeutils.utcnow() - _PATIENCE)
        .order_by(Query.serial)
        .limit(limits.LOG_QUERIES)
    )
    return [question | {"id": id} for id, question in session.execute(query)]


@db_api.retry_if_session_inactive()
def forget_old(context: Any) -> None:
    old: Any = sa.select(Query.id).where(
        Query.created_at < timeutils.utcnow() - _LIFETIME
    )
    with db_api.CONTEXT_WRITER.using(context) as session:
        listing.delete_selected(session, Query, old.limit(listing.DELETED_AT_ONCE))


def _make_room(session: Session, project_id: str) -> None:
    """The project's oldest queries give way."""
    ours: Any = sa.select(Query.id).where(Query.project_id == project_id)
    older = ours.order_by(Query.serial.desc()).offset(limits.LOG_QUERIES - 1)
    listing.delete_selected(session, Query, older.limit(listing.DELETED_AT_ONCE))


def _view(session: Session, row: Any) -> View:
    view = listing.view(row, ("id", "project_id", "monitor_id"), None)
    ours = Part.query_id == row.id
    lacking = sa.select(sa.func.count()).where(ours, Part.answer.is_(None))
    silent = session.scalar(lacking)
    if silent and row.created_at > timeutils.utcnow() - _PATIENCE:
        return view | {"status": Status.BUILD.value}
    answered: Any = sa.select(Part.member_id, Part.answer).where(ours)
    pages = {id: page for id, page in session.execute(answered) if page}
    records = [record for page in pages.values() for record in page["records"]]
    cursors = {
        _alias(row.project_id, id): page["cursor"]
        for id, page in pages.items()
        if page["cursor"] is not None
    }
    marker = base64.urlsafe_b64encode(json.dumps(cursors).encode()).decode()
    return view | {
        "status": Status.ACTIVE.value,
        "records": sorted(records, key=lambda record: record["time"]),
        "next": marker if cursors else None,
        "silent_members": silent,
    }


def _cursors(request: Mapping[str, Any], members: Sequence[str]) -> dict[str, Any]:
    try:
        given = dict(json.loads(base64.urlsafe_b64decode(request["marker"])))
    except (ValueError, TypeError, RecursionError):
        reason = "give the value of an earlier page's next."
        raise errors.FlowTapInvalid(attribute="marker", reason=reason) from None
    aliases = {_alias(request["project_id"], id): id for id in members}
    return {aliases[alias]: given[alias] for alias in aliases.keys() & given.keys()}


def _alias(project_id: str, member_id: str) -> str:
    """Only admins may know a shared monitor's members."""
    return hashlib.sha256(f"{project_id} {member_id}".encode()).hexdigest()[:12]


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=datetime.UTC).timestamp()
    return value
