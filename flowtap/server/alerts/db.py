"""Read and write alerts, each call in one transaction."""

import datetime
import time
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_utils import timeutils, uuidutils
from sqlalchemy.orm import Session

from flowtap.server import errors
from flowtap.server.alerts import definition, folding
from flowtap.server.alerts.models import FlowTapAlert as Alert
from flowtap.server.alerts.models import FlowTapAlertClock as Clock
from flowtap.server.api import values
from flowtap.server.db import listing, locks
from flowtap.server.sinks.models import FlowTapSink as Sink

View = dict[str, Any]

_HIDDEN = ("fold_key", "ahead")
_SHOWN = [each.name for each in Alert.__table__.columns if each.name not in _HIDDEN]
_REPORTED = [name for name in _SHOWN if name not in ("id", "seq", "peer_port_id")]
_FOLDED = [*_REPORTED, "peer_port_id", "ahead"]
# How many times the limit a project may have, while a sink has yet to get them.
_BACKLOG = 10
#: A report with no value that can be left out.
BLANK: dict[str, Any] = {
    **dict.fromkeys(_REPORTED),
    **dict.fromkeys(definition.CHARACTERS, ""),
    "count": 1,
}
_CLOCK = "alerts"
_MICROSECOND = datetime.timedelta(microseconds=1)


@db_api.retry_if_session_inactive()
def get(context: Any, id: str) -> View:
    with db_api.CONTEXT_READER.using(context):
        return _view(_find(context, id), None)


@db_api.retry_if_session_inactive()
def search(
    context: Any,
    filters: Mapping[str, list[Any]],
    fields: list[str] | None = None,
    sorts: Sequence[tuple[str, bool]] = (),
    limit: int | None = None,
    marker: str | None = None,
    page_reverse: bool = False,
) -> list[View]:
    order = dict(sorts)
    order.setdefault("seq", True)
    with db_api.CONTEXT_READER.using(context):
        after = _place(context, marker, order) if marker else None
        only = list(_conditions(filters))
        filters = {name: each for name, each in filters.items() if name != "port_id"}
        rows = listing.page(
            context, Alert, filters, only, order, limit, after, page_reverse
        )
        return [_view(row, fields) for row in rows]


@db_api.retry_if_session_inactive()
def store(context: Any, reports: Sequence[folding.Alert], most: int) -> list[View]:
    """Returns, for each report, the alert that it became or was folded into."""
    now = timeutils.utcnow().replace(microsecond=0)
    keys = [folding.key(report) for report in reports]
    with db_api.CONTEXT_WRITER.using(context) as session:
        clock = lock(session)
        known = session.scalars(sa.select(Alert).where(Alert.fold_key.in_(keys)))
        rows = {row.fold_key: row for row in known}
        # A time rather than a count, which would tell a project of other projects'
        # alerts, and would go back when the database is restored from a backup.
        clock.seq = max(clock.seq, time.time_ns() // 1000)
        for key, report in zip(keys, reports, strict=True):
            alert = folding.dated({name: report[name] for name in _REPORTED}, now)
            if key in rows:
                old = {name: getattr(rows[key], name) for name in _FOLDED}
                alert = folding.fold(old, alert)
                if alert["peer_port_id"] and alert["count"] == old["count"]:
                    rows[key].update(alert)  # The other end has told of it already.
                    continue
            else:
                rows[key] = Alert(id=uuidutils.generate_uuid(), fold_key=key)
                session.add(rows[key])
            clock.seq += 1
            rows[key].update({**alert, "seq": clock.seq})
        session.flush()
        views = [_view(rows[key], None) for key in keys]
        # Pods have room of their own, so that they cannot push out a port's alerts.
        for project_id, of_pods in {(r["project_id"], bool(r["pod"])) for r in reports}:
            kind = Alert.pod.is_not(None) if of_pods else Alert.pod.is_(None)
            own: Any = (Alert.project_id == project_id) & kind
            slowest = sa.select(sa.func.min(Sink.delivered_seq))
            delivered = session.scalar(slowest.filter_by(project_id=project_id))
            if delivered is None:
                _evict(session, own, most)
            else:
                _evict(session, own & (Alert.seq <= delivered), most)
                _evict(session, own, _BACKLOG * most)
        return views


def after(session: Session, project_id: str, seq: int, most: int) -> list[View]:
    """As the project's members see them."""
    query = sa.select(Alert).where(Alert.project_id == project_id, Alert.seq > seq)
    rows = session.scalars(query.order_by(Alert.seq).limit(most))
    shown = [name for name in _SHOWN if name != "member_id"]
    return [_view(row, shown) for row in rows]


@db_api.retry_if_session_inactive()
def delete(context: Any, id: str) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        lock(session).seq += 1
        session.delete(_find(context, id))


def delete_project(project_id: str) -> None:
    _delete_all(Alert.project_id == project_id)


def delete_unchanged_for(age: datetime.timedelta) -> None:
    _delete_all(Alert.seq < time.time_ns() // 1000 - age // _MICROSECOND)


def lock(session: Session) -> Any:
    """Deletions take it too, or one could remove a repeat as it is being folded."""
    locks.lock(session, Clock.name, [_CLOCK])
    return locks.locked_rows(session, Clock.name, [_CLOCK])[_CLOCK]


def _evict(session: Session, own: Any, most: int) -> None:
    crowd = [getattr(Alert, name) for name in folding.Crowd._fields]
    held = session.execute(
        sa.select(*crowd, sa.func.count())
        .where(own)
        .group_by(*crowd)
        .order_by(sa.func.min(Alert.seq))
    )
    sizes = {folding.Crowd(*key): count for *key, count in held}
    for key, count in folding.evicted(sizes, most).items():
        alike = (column == value for column, value in zip(crowd, key, strict=True))
        _delete_oldest(session, sa.and_(own, *alike), count)


def _delete_all(condition: Any) -> None:
    while _delete_some(condition) == listing.DELETED_AT_ONCE:
        pass


@db_api.retry_db_errors
def _delete_some(condition: Any) -> int:
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        lock(session).seq += 1
        return _delete_oldest(session, condition, listing.DELETED_AT_ONCE)


def _delete_oldest(session: Session, condition: Any, count: int) -> int:
    oldest: Any = sa.select(Alert.id).where(condition).order_by(Alert.seq).limit(count)
    return listing.delete_selected(session, Alert, oldest)


def _conditions(filters: Mapping[str, list[Any]]) -> Iterable[Any]:
    """Of the filters that are not columns. Any one of a filter's values will do."""
    if seqs := filters.get("since_seq"):
        yield Alert.seq > min(seqs)
    if ports := filters.get("port_id"):
        yield Alert.port_id.in_(ports) | Alert.peer_port_id.in_(ports)
    if services := filters.get("service"):
        yield Alert.src_service.in_(services) | Alert.dst_service.in_(services)


def _place(context: Any, marker: str, order: Mapping[str, bool]) -> Any:
    """Where the last page ended. A seq stays a place when its alert moves or goes."""
    if uuidutils.is_uuid_like(marker):
        return _find(context, marker)
    seq = values.integer("marker", definition.WHOLE_NUMBERS)(marker)
    if list(order) == ["seq"]:
        return types.SimpleNamespace(seq=seq)
    return _one(context, Alert.seq == seq, marker)


def _find(context: Any, id: str) -> Any:
    wanted = Alert.id == id if uuidutils.is_uuid_like(id) else sa.false()
    return _one(context, wanted, id)


def _one(context: Any, condition: Any, name: str) -> Any:
    row = model_query.query_with_hooks(context, Alert).filter(condition).one_or_none()
    if row is None:
        raise errors.FlowTapAlertNotFound(id=name)
    return row


def _view(row: Any, fields: list[str] | None) -> View:
    return listing.view(row, _SHOWN, fields)
