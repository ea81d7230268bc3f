"""Read and write links. The database adds up the repeats, so writers share no lock."""

import datetime
import json
import types
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

import sqlalchemy as sa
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

_TABLE = cast(sa.Table, Link.__table__)
_INSERT = mysql.insert(_TABLE)
_NEW = _INSERT.inserted
# PyMySQL takes no parameter in the clause for duplicates when it inserts many rows.
_ZERO: Any = sa.literal_column("0")
_MOST: Any = sa.literal_column(str(alert_definition.WHOLE_NUMBERS[-1]))
_SHOWN = [each.name for each in _TABLE.columns if not each.name.startswith("tally_")]
_KEY = ("project_id", "provider", "port_id", *Ends._fields)
_POD_KEY = ("project_id", "pod", "pod_uid", *Ends._fields)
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
    """Of ports. Each report's count is added."""
    rows = [_row(report, _KEY) for report in reports]
    with db_api.CONTEXT_WRITER.using(context) as session:
        for row, name in zip(rows, leases_db.servers(session, rows), strict=True):
            row["dst_service"] = name
        _upsert(session, rows, _NEW["count"], {})


@db_api.retry_if_session_inactive()
def store_tallies(context: Any, reports: Sequence[Mapping[str, Any]]) -> None:
    """Of pods. A report has its node's running total, so only its growth is added."""
    rows = [
        _row({**report, "provider": False}, _POD_KEY)
        | {"tally_start": min(report["first_seen"], report["last_seen"])}
        | {"tally_end": report["last_seen"]}
        | {"tally_count": report["count"]}
        for report in reports
    ]
    is_stale = _NEW.tally_end < Link.tally_end
    # The node has forgotten the link, and has begun to count again.
    is_afresh = _NEW.tally_start > Link.tally_end
    growth = sa.func.greatest(_NEW.tally_count - Link.tally_count, _ZERO)
    added = sa.case((is_stale, _ZERO), (is_afresh, _NEW.tally_count), else_=growth)
    tally = {
        "tally_count": added + sa.case((is_afresh, _ZERO), else_=Link.tally_count),
        "tally_start": _NEW.tally_start,
        "tally_end": sa.func.greatest(Link.tally_end, _NEW.tally_end),
    }
    with db_api.CONTEXT_WRITER.using(context) as session:
        _upsert(session, rows, added, tally)


def _row(report: Mapping[str, Any], key: Sequence[str]) -> dict[str, Any]:
    row = folding.dated(report, timeutils.utcnow().replace(microsecond=0))
    row["id"] = str(uuid.uuid5(_IDS, json.dumps([report[name] for name in key])))
    return {name: row[name] for name in _SHOWN if name in row}


def _upsert(
    session: Session, rows: list[dict[str, Any]], added: Any, then: Mapping[str, Any]
) -> None:
    """A change sees those before it, and ``then`` come last."""
    changes = {
        "count": sa.func.least(Link.count + added, _MOST),
        "first_seen": sa.func.least(Link.first_seen, _NEW.first_seen),
        "last_seen": sa.func.greatest(Link.last_seen, _NEW.last_seen),
        "answered": sa.func.greatest(Link.answered, _NEW.answered),
        **{
            name: sa.case(
                (sa.func.length(_NEW[name]), _NEW[name]), else_=_TABLE.c[name]
            )
            for name in ("src_service", "dst_service", "pod_service")
        },
        **then,
    }
    upsert = _INSERT.on_duplicate_key_update(list(changes.items()))
    # In one order, or two members with the same links could deadlock.
    session.execute(upsert, sorted(rows, key=lambda row: row["id"]))


@db_api.retry_if_session_inactive()
def evict(context: Any, project_id: str, provider: bool, most: int) -> None:
    """After `store` has committed, so that the last of several writers sees all."""
    own: Any = (Link.project_id == project_id) & (Link.provider == provider)
    _evict(context, own & Link.port_id.is_not(None), Link.port_id, most)


@db_api.retry_if_session_inactive()
def evict_pods(context: Any, project_id: str, most: int) -> None:
    """Pods come and go, so it is their namespaces that share the room."""
    own: Any = (Link.project_id == project_id) & Link.port_id.is_(None)
    _evict(context, own, sa.func.substring_index(Link.pod, "/", 1), most)


def _evict(context: Any, own: Any, holder: Any, most: int) -> None:
    sizes = sa.select(holder.label("holder"), sa.func.count()).where(own)
    with db_api.CONTEXT_WRITER.using(context) as session:
        found = session.execute(sizes.group_by("holder").order_by("holder"))
        for name, count in surplus(dict(found.tuples().all()), most).items():
            _thin_out(session, own & (holder == name), count)


def _thin_out(session: Session, of_a_holder: Any, count: int) -> None:
    # Several pods may have seen the same ends.
    ids, tallies = defaultdict(list), {}
    query = sa.select(_TABLE).where(of_a_holder).order_by(Link.last_seen)
    for row in session.execute(query).mappings():
        ends = Ends(*(row[name] for name in Ends._fields))
        first, last = (
            row[name].replace(tzinfo=datetime.UTC).timestamp()
            for name in ("first_seen", "last_seen")
        )
        ids[ends].append(row["id"])
        tallies[ends] = Tally(row["count"], first, last, row["answered"])
    lost = expendable(tallies, max(len(tallies) - count, 0))
    doomed = [id for ends in lost for id in ids[ends]][:count]
    session.execute(sa.delete(Link).where(Link.id.in_(doomed)))


def delete_project(project_id: str) -> None:
    listing.delete_all(Link, sa.select(Link.id).filter_by(project_id=project_id))


def delete_unseen_for(age: datetime.timedelta) -> None:
    is_old = Link.last_seen < timeutils.utcnow() - age
    listing.delete_all(Link, sa.select(Link.id).where(is_old))
