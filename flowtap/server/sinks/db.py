"""Read and write sinks, and lend each to one courier at a time."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_utils import timeutils, uuidutils
from sqlalchemy.orm import Session

from flowtap.model.alert import Severity
from flowtap.model.contract import Status
from flowtap.server import errors
from flowtap.server.alerts import db as alerts_db
from flowtap.server.alerts.models import FlowTapAlert as Alert
from flowtap.server.db import listing
from flowtap.server.db.listing import View
from flowtap.server.db.models import storable
from flowtap.server.sinks import definition, messages
from flowtap.server.sinks.models import FlowTapSink as Sink

_SHOWN = [name for name in definition.ATTRIBUTES if hasattr(Sink, name)]
_EDITABLE = ("name", "url", "severity")
_ALERTS_IN_AN_ERRAND = 200
# Longer than any delivery, so that two couriers never overtake each other.
_LOAN = datetime.timedelta(seconds=60)
_LONGEST_REST_SECONDS = 60
_UNTRIED = {
    "status": Status.BUILD.value,
    "status_detail": "Waiting for the first contact.",
    "failures": 0,
}


class Errand(NamedTuple):
    id: str
    url: str
    secret: str
    ticket: str
    #: None of them, to try out a new sink.
    alerts: Sequence[View]
    #: The ``seq`` up to which they are all that it wants.
    end: int


@db_api.retry_if_session_inactive()
def get(context: Any, id: str, shown: Sequence[str] = _SHOWN) -> View:
    with db_api.CONTEXT_READER.using(context):
        return listing.view(_find(context, id), shown, None)


@db_api.retry_if_session_inactive()
def search(
    context: Any, marker: str | None, fields: list[str] | None, **query: Any
) -> list[View]:
    with db_api.CONTEXT_READER.using(context):
        after = _find(context, marker) if marker else None
        rows = model_query.get_collection(
            context, Sink, None, marker_obj=after, **query
        )
        return [listing.view(row, _SHOWN, fields) for row in rows]


@db_api.retry_if_session_inactive()
def create(context: Any, request: Mapping[str, Any]) -> View:
    with db_api.CONTEXT_WRITER.using(context) as session:
        ours = Alert.project_id == request["project_id"]
        row = Sink(
            id=uuidutils.generate_uuid(),
            **{name: request[name] for name in ("project_id", *_EDITABLE)},
            **_UNTRIED,
            secret=messages.new_secret(),
            delivered_seq=session.scalar(sa.select(sa.func.max(Alert.seq)).where(ours))
            or 0,
            busy_until=_now(),
            ticket="",
        )
        session.add(row)
        return listing.view(row, _SHOWN, None)


@db_api.retry_if_session_inactive()
def update(context: Any, id: str, request: Mapping[str, Any]) -> View:
    with db_api.CONTEXT_WRITER.using(context):
        row = _find(context, id)
        if request.get("url", row.url) != row.url:
            # What a courier is now doing at the old URL no longer counts.
            row.update({**_UNTRIED, "ticket": "", "busy_until": _now()})
        row.update({name: request[name] for name in _EDITABLE if name in request})
        return listing.view(row, _SHOWN, None)


@db_api.retry_if_session_inactive()
def delete(context: Any, id: str) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        session.delete(_find(context, id))


@db_api.retry_if_session_inactive()
def delete_project(context: Any, project_id: str) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        session.execute(sa.delete(Sink).where(Sink.project_id == project_id))


def due(session: Session) -> list[tuple[str, str]]:
    """Each with its project. Those that work come first."""
    has_news = sa.exists().where(
        Alert.project_id == Sink.project_id, Alert.seq > Sink.delivered_seq
    )
    query: Any = sa.select(Sink.id, Sink.project_id).where(
        Sink.busy_until <= _now(), has_news | (Sink.status != Status.ACTIVE.value)
    )
    return list(
        session.execute(query.order_by(Sink.failures, Sink.busy_until)).tuples()
    )


@db_api.retry_if_session_inactive()
def lend(context: Any, id: str) -> Errand | None:
    now, ticket = _now(), uuidutils.generate_uuid()
    with db_api.CONTEXT_WRITER.using(context) as session:
        free = sa.update(Sink).where(Sink.id == id, Sink.busy_until <= now)
        if not session.execute(
            free.values(busy_until=now + _LOAN, ticket=ticket)
        ).rowcount:
            return None
        row = session.get(Sink, id)
        found = alerts_db.after(
            session, row.project_id, row.delivered_seq, _ALERTS_IN_AN_ERRAND
        )
        wanted = list(Severity)[list(Severity).index(Severity(row.severity)) :]
        alerts = [each for each in found if each["severity"] in wanted]
        end = found[-1]["seq"] if found else row.delivered_seq
        if not alerts and row.status == Status.ACTIVE:
            row.delivered_seq, row.busy_until = end, now
            return None
        return Errand(id, row.url, row.secret, ticket, alerts, end)


@db_api.retry_if_session_inactive()
def take_back(context: Any, errand: Errand, failure: str) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        query = sa.select(Sink).filter_by(id=errand.id, ticket=errand.ticket)
        if not (row := session.scalar(query.with_for_update())):
            return
        rest = min(2 ** min(row.failures, 10), _LONGEST_REST_SECONDS) if failure else 0
        row.busy_until = _now() + datetime.timedelta(seconds=rest)
        row.failures = row.failures + 1 if failure else 0
        row.status = (Status.DOWN if failure else Status.ACTIVE).value
        row.status_detail = storable(failure)
        if not failure:
            row.delivered_seq = errand.end


def _now() -> datetime.datetime:
    now: datetime.datetime = timeutils.utcnow()
    return now.replace(microsecond=0)


def _find(context: Any, id: str) -> Any:
    return listing.find(context, Sink, id, errors.FlowTapSinkNotFound)
