"""Read and write links. The database adds up the repeats, so writers share no lock."""

import datetime
import json
import types
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, cast

import sqlalchemy as sa
from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_utils import timeutils
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Session

from flowtap.model.link import Ends, Tally, expendable
from flowtap.model.shares import surplus
from flowtap.server import errors
from flowtap.server.alerts import definition as alert_definition
from flowtap.server.alerts import folding
from flowtap.server.api import values
from flowtap.server.contracts import objects
from flowtap.server.db import listing
from flowtap.server.db.listing import View
from flowtap.server.leases import db as leases_db
from flowtap.server.links.models import FlowTapLink as Link

_SHOWN = [each.name for each in Link.__table__.columns]
_KEY = ("project_id", "provider", "port_id", *Ends._fields)
# A link's id is derived from its key, in this name space.
_IDS = uuid.UUID("6f1d3c52-8b0e-4a77-9c41-d2e5a0b7f396")

model_query.register_hook(
    Link, "flowtap", query_hook=None, filter_hook=objects.hide_provider_rows
)


@db_api.retry_if_session_inactive()
def get(context: Any, id: str) -> View:
    with db_api.CONTEXT_READER.using(context):
        row = listing.find(context, Link, id, errors.FlowTapLinkNotFound)
        return listing.view(row, _SHOWN, None)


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
    """In the order of the ids, so that a marker stays a place when its link goes."""
    order = {"id": dict(sorts).get("id", True)}
    after = marker and types.SimpleNamespace(id=values.identifier("marker")(marker))
    with db_api.CONTEXT_READER.using(context):
        rows = listing.page(
            context, Link, filters, (), order, limit, after or None, page_reverse
        )
        return [listing.view(row, _SHOWN, fields) for row in rows]


@db_api.retry_if_session_inactive()
def store(context: Any, reports: Sequence[Mapping[str, Any]]) -> None:
    now = timeutils.utcnow().replace(microsecond=0)
    rows = []
    for report in reports:
        key = json.dumps([report[name] for name in _KEY])
        row = folding.dated(report, now) | {"id": str(uuid.uuid5(_IDS, key))}
        rows.append({name: row[name] for name in _SHOWN if name != "dst_service"})
    insert = mysql.insert(cast(sa.Table, Link.__table__))
    new = insert.inserted
    # PyMySQL takes no parameter in this clause when it inserts many rows.
    most: Any = sa.literal_column(str(alert_definition.WHOLE_NUMBERS[-1]))
    upsert = insert.on_duplicate_key_update(
        count=sa.func.least(Link.count + new["count"], most),
        first_seen=sa.func.least(Link.first_seen, new.first_seen),
        last_seen=sa.func.greatest(Link.last_seen, new.last_seen),
        answered=sa.func.greatest(Link.answered, new.answered),
        dst_service=sa.case(
            (sa.func.length(new.dst_service), new.dst_service), else_=Link.dst_service
        ),
    )
    with db_api.CONTEXT_WRITER.using(context) as session:
        for row, name in zip(rows, leases_db.servers(session, rows), strict=True):
            row["dst_service"] = name
        # In one order, or two members with the same links could deadlock.
        session.execute(upsert, sorted(rows, key=lambda row: row["id"]))


@db_api.retry_if_session_inactive()
def evict(context: Any, project_id: str, provider: bool, most: int) -> None:
    """After `store` has committed, so that the last of several writers sees all."""
    own: Any = (Link.project_id == project_id) & (Link.provider == provider)
    ports = sa.select(Link.port_id, sa.func.count()).where(own).group_by(Link.port_id)
    with db_api.CONTEXT_WRITER.using(context) as session:
        held = dict(session.execute(ports.order_by(Link.port_id)).tuples().all())
        for port_id, count in surplus(held, most).items():
            _thin_out(session, own & (Link.port_id == port_id), held[port_id] - count)


def _thin_out(session: Session, of_a_port: Any, most: int) -> None:
    ids, tallies = {}, {}
    for row in session.execute(sa.select(Link.__table__).where(of_a_port)).mappings():
        ends = Ends(*(row[name] for name in Ends._fields))
        first, last = (
            row[name].replace(tzinfo=datetime.UTC).timestamp()
            for name in ("first_seen", "last_seen")
        )
        ids[ends] = row["id"]
        tallies[ends] = Tally(row["count"], first, last, row["answered"])
    doomed = [ids[ends] for ends in expendable(tallies, most)]
    session.execute(sa.delete(Link).where(Link.id.in_(doomed)))


def delete_project(project_id: str) -> None:
    _delete_all(Link.project_id == project_id)


def delete_unseen_for(age: datetime.timedelta) -> None:
    _delete_all(Link.last_seen < timeutils.utcnow() - age)


def _delete_all(condition: Any) -> None:
    while _delete_some(condition) == listing.DELETED_AT_ONCE:
        pass


@db_api.retry_db_errors
def _delete_some(condition: Any) -> int:
    some: Any = sa.select(Link.id).where(condition).limit(listing.DELETED_AT_ONCE)
    with db_api.CONTEXT_WRITER.using(n_context.get_admin_context()) as session:
        return listing.delete_selected(session, Link, some)
