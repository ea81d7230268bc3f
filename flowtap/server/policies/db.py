"""Read and write stored policies, each call in one transaction."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from neutron_lib.db.constants import NAME_FIELD_SIZE
from oslo_db import exception as db_exc
from oslo_utils import timeutils, uuidutils
from sqlalchemy.orm import Session, undefer

from flowtap.server import errors
from flowtap.server.db import listing
from flowtap.server.db.models import FlowTap
from flowtap.server.db.news import News
from flowtap.server.policies import history
from flowtap.server.policies.models import FlowTapPolicy as Policy
from flowtap.server.policies.models import FlowTapPolicyReport as Report
from flowtap.server.policies.models import FlowTapPolicyTombstone as Tombstone
from ftc.language.program import as_prefix
from ftc.stored.policies import Status

Request = Mapping[str, Any]
View = dict[str, Any]

_SHOWN = (
    *("id", "project_id", "name", "description", "text", "mode"),
    *("status", "status_detail", "uncovered"),
    *("revision_number", "created_at", "updated_at"),
)
_UNJUDGED = {
    "status": Status.BUILD.value,
    "status_detail": "Waiting for ftc serve to compile the policy.",
    "uncovered": [],
}


@db_api.retry_if_session_inactive()
def get(context: Any, id: str, fields: list[str] | None = None) -> View:
    with db_api.CONTEXT_READER.using(context):
        return _view(_find(context, id), fields)


@db_api.retry_if_session_inactive()
def search(
    context: Any, fields: list[str] | None, marker: str | None, **query: Any
) -> list[View]:
    with db_api.CONTEXT_READER.using(context):
        after = _find(context, marker) if marker else None
        found = model_query.get_collection_query(
            context, Policy, marker_obj=after, **query
        )
        if "text" in (fields or _SHOWN):
            found = found.options(undefer(Policy.text))
        views = [_view(row, fields) for row in found]
        return views[::-1] if query["limit"] and query["page_reverse"] else views


@db_api.retry_if_session_inactive()
def create(context: Any, request: Request) -> View:
    with _unique_name(request), db_api.CONTEXT_WRITER.using(context) as session:
        row = Policy(  # type: ignore[no-untyped-call]
            id=uuidutils.generate_uuid(),
            project_id=request["project_id"],
            **_columns(request),
        )
        session.add(row)
        session.flush()
        session.add(Report(policy_id=row.id, since=row.revision_number, **_UNJUDGED))
        history.record(context, row)
        return _fresh_view(context, row)


@db_api.retry_if_session_inactive()
def update(context: Any, id: str, request: Request) -> tuple[View, News]:
    with _unique_name(request), db_api.CONTEXT_WRITER.using(context) as session:
        row = _find(context, id)
        changes = {k: v for k, v in _columns(request).items() if v != getattr(row, k)}
        before = _view(row, ["id", "project_id", "status"])
        row.update(changes)
        session.flush()
        if changes.keys() & {"text", "mode"}:
            history.record(context, row)
        if changes.keys() - {"description"}:
            session.execute(
                sa.update(Report)
                .where(Report.policy_id == row.id)
                .values(since=row.revision_number, **_UNJUDGED)
            )
        view = _fresh_view(context, row)
        return view, news_of(before, view)


@db_api.retry_if_session_inactive()
def delete(context: Any, id: str) -> str:
    """Leaves a tombstone, whose id it returns."""
    with db_api.CONTEXT_WRITER.using(context) as session:
        row = _find(context, id)
        now = timeutils.utcnow()
        session.add(
            Tombstone(policy_id=row.id, project_id=row.project_id, deleted_at=now)
        )
        session.delete(row)
        return str(row.id)


@db_api.retry_if_session_inactive()
def take_report(context: Any, id: str, report: Request) -> News:
    revision = report["revision_number"]
    with db_api.CONTEXT_WRITER.using(context) as session:
        before = _view(
            _find(context, id), ["id", "project_id", "status", "revision_number"]
        )
        # One statement, so that an update cannot come between test and write.
        written = session.execute(
            sa.update(Report)
            .where(Report.policy_id == id, Report.since <= revision)
            .values({name: report[name] for name in _UNJUDGED})
        )
        if not written.rowcount or revision > before["revision_number"]:
            raise errors.FlowTapConflict(
                reason=f"The report is about revision {revision} of policy {id}, "
                "which is not the policy as it is now."
            )
        return news_of(before, report)


def setting(
    session: Session, project_id: str, id: str | None
) -> tuple[dict[str, str], bool]:
    """The texts of a project's other policies, and whether this one has contracts."""
    query: Any = sa.select(Policy.id, Policy.name, Policy.text)
    rows = session.execute(query.filter_by(project_id=project_id))
    texts = {r.name: r.text.decode() for r in rows if r.name and r.id != id}
    owned = sa.exists().where(FlowTap.project_id == project_id, FlowTap.owner == id)
    return texts, bool(id and session.scalar(sa.select(owned)))


def _find(context: Any, id: str) -> Any:
    return listing.find(context, Policy, id, errors.FlowTapPolicyNotFound)


def _columns(request: Request) -> dict[str, Any]:
    columns = {k: request[k] for k in ("name", "description", "mode") if k in request}
    if "name" in request:
        columns["prefix"] = as_prefix(request["name"])[:NAME_FIELD_SIZE] or None
    if "text" in request:
        columns["text"] = request["text"].encode()
    return columns


@contextlib.contextmanager
def _unique_name(request: Request) -> Iterator[None]:
    try:
        yield
    except db_exc.DBDuplicateEntry:
        raise errors.FlowTapConflict(
            reason="The project already has a policy that rules would call "
            f"'{as_prefix(request['name'])}'. Choose another name."
        ) from None


def _fresh_view(context: Any, row: Any) -> View:
    id = row.id
    context.session.flush()
    context.session.expire_all()
    return _view(_find(context, id), None)


def _view(row: Any, fields: list[str] | None) -> View:
    """Loads the text only if it is wanted."""
    view = {name: getattr(row, name) for name in _SHOWN if name in (fields or _SHOWN)}
    if "text" in view:
        view["text"] = view["text"].decode()
    for name in view.keys() & {"created_at", "updated_at"}:
        view[name] = view[name] and view[name].strftime("%Y-%m-%dT%H:%M:%SZ")
    return view


def news_of(before: View, after: Request) -> News:
    if before["status"] == after["status"]:
        return News()
    payload = {
        "id": before["id"],
        "project_id": before["project_id"],
        "status": after["status"],
        "status_detail": after["status_detail"],
        "previous_status": before["status"],
    }
    event = "flowtap_policy.status.update", {"flowtap_policy": payload}
    return News(notifications=[event])
