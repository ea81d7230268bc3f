"""Read contracts as the API shows them, and decide who can see each."""

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query, standard_attr
from sqlalchemy import orm

from flowtap.model.contract import TERMS
from flowtap.server import errors
from flowtap.server.books import sets
from flowtap.server.db import listing, models
from flowtap.server.db.prepared import IDS, among

_AS_WRITTEN = "rules_as_written"
_RULES = sa.select(
    models.FlowTap.id, models.FlowTap.rules, models.FlowTap.book_id
).where(models.FlowTap.id.in_(IDS))
_OWN = (
    *("id", "project_id", "name", "owner", "src_port_id", "dst_port_id"),
    *("monitor_id", "member_id", "admin_state_up", *TERMS, "vlan_id"),
    *("status", "status_detail", "origin", "expires_at"),
)
_STANDARD = ("description", "revision_number", "created_at", "updated_at")
_own_values = operator.attrgetter(*_OWN)
_standard_values = operator.attrgetter(*_STANDARD)


def find(context: Any, id: str) -> Any:
    """The row, if the caller may see it. Writes take locks, in `contracts.db`."""
    with db_api.CONTEXT_READER.using(context):
        return listing.find(context, models.FlowTap, id, errors.FlowTapNotFound)


def search(context: Any, marker: str | None = None, **query: Any) -> list[Any]:
    """Within a transaction. An unknown marker is an error, not the list's start."""
    after = find(context, marker) if marker else None
    return list(
        model_query.get_collection(
            context, models.FlowTap, None, marker_obj=after, **query
        )
    )


def load(context: Any, ids: Collection[str]) -> list[Any]:
    """Within a transaction, and whoever may see them."""
    return list(context.session.scalars(_by_id(), among(ids)).unique())


def _view(row: Any) -> dict[str, Any]:
    standard = row.standard_attr
    view = dict(zip(_OWN, _own_values(row), strict=True))
    view.update(zip(_STANDARD, _standard_values(standard), strict=True))
    view["tenant_id"] = view["project_id"]
    view["exclude"] = list(view["exclude"])
    view["tags"] = sorted(tag.tag for tag in standard.tags)
    view["rules"] = None
    for name in ("created_at", "updated_at", "expires_at"):
        view[name] = view[name] and listing.moment(view[name])
    return view


def views(
    session: orm.Session,
    contracts: Sequence[Any],
    wanted: list[str] | None = None,
    *,
    fill: bool = True,
) -> list[dict[str, Any]]:
    """Rules are most of a contract, so they are read only if they are wanted."""
    found = {each.id: _view(each) for each in contracts}
    forms = {"rules", _AS_WRITTEN}.intersection(wanted or ["rules"])
    ruled = (each.id for each in contracts if forms and each.rules_digest)
    for some in sets.in_parts(ruled):
        rows = session.execute(_RULES, among(some)).all()
        fills = fill and "rules" in forms
        filled = sets.fill(session, [(r.rules, fills and r.book_id) for r in rows])
        for row, rules in zip(rows, filled, strict=True):
            found[row.id]["rules"] = rules
            if _AS_WRITTEN in forms:
                found[row.id][_AS_WRITTEN] = row.rules
    if not wanted:
        return list(found.values())
    wholes = ({_AS_WRITTEN: None} | view for view in found.values())
    return [{name: each[name] for name in wanted if name in each} for each in wholes]


def delete(context: Any, **filters: list[str]) -> list[tuple[str, dict[str, Any]]]:
    """Returns the notifications that Neutron would send for a user's deletion."""
    contracts = search(context, filters=filters)
    last = views(context.session, contracts, fill=False)
    for contract in contracts:
        context.session.delete(contract)
    return [("flowtap.delete.end", {"flowtap_id": v["id"], "flowtap": v}) for v in last]


def hide_provider_rows(context: Any, model: Any, condition: Any) -> Any:
    if context.is_admin:
        return condition
    visible = model.provider == sa.false()
    return visible if condition is None else condition & visible


def _join_tags(context: Any, model: Any, query: Any) -> Any:
    """Left to itself, Neutron makes one more query for every 500 rows."""
    if query.column_descriptions[0]["expr"] is not model:
        return query
    return query.options(_with_tags())


def _with_tags() -> Any:
    tags = standard_attr.StandardAttribute.tags
    return orm.joinedload(models.FlowTap.standard_attr).joinedload(tags)


@functools.cache
def _by_id() -> Any:
    query = sa.select(models.FlowTap).where(models.FlowTap.id.in_(IDS))
    return query.options(_with_tags())


model_query.register_hook(
    models.FlowTap,
    "flowtap",
    query_hook=_join_tags,
    filter_hook=hide_provider_rows,
)
