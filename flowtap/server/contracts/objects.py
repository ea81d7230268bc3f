"""A contract as a versioned object, and who can see it."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import model_query, standard_attr
from neutron_lib.objects import common_types
from oslo_utils import uuidutils
from oslo_versionedobjects import fields
from sqlalchemy import orm

from flowtap.model.contract import TERMS, Term
from flowtap.server import errors
from flowtap.server.books import sets
from flowtap.server.db import models
from flowtap.server.db.prepared import IDS, among
from flowtap.server.neutron_private import (
    NeutronDbObject,
    NeutronObjectRegistry,
    load_object,
)

_AS_WRITTEN = "rules_as_written"
_RULES = sa.select(
    models.FlowTap.id, models.FlowTap.rules, models.FlowTap.book_id
).where(models.FlowTap.id.in_(IDS))
_FIELDS: dict[type, Any] = {
    bool: fields.BooleanField,
    int: fields.IntegerField,
    tuple: fields.ListOfStringsField,
}


def _field(term: Term) -> Any:
    return _FIELDS.get(term.kind, fields.StringField)(nullable=term.default is None)


@NeutronObjectRegistry.register
class FlowTap(NeutronDbObject):
    """For reading. Writes take locks, in `flowtap.server.contracts.db`."""

    VERSION = "1.0"

    db_model = models.FlowTap

    fields = {
        "id": common_types.UUIDField(),
        "project_id": fields.StringField(),
        "name": fields.StringField(),
        "owner": fields.StringField(),
        "src_port_id": common_types.UUIDField(),
        "dst_port_id": common_types.UUIDField(nullable=True),
        "monitor_id": common_types.UUIDField(nullable=True),
        "member_id": common_types.UUIDField(nullable=True),
        "admin_state_up": fields.BooleanField(),
        **{name: _field(term) for name, term in TERMS.items()},
        "vlan_id": fields.IntegerField(nullable=True),
        "status": fields.StringField(),
        "status_detail": fields.StringField(),
    }

    @classmethod
    def find(cls, context: Any, id: str) -> "FlowTap":
        found: FlowTap | None = None
        if uuidutils.is_uuid_like(id):
            found = cls.get_object(context, id=id)
        if found is None:
            raise errors.FlowTapNotFound(id=id)
        return found

    @classmethod
    def load(cls, context: Any, ids: Collection[str]) -> list["FlowTap"]:
        """Within a transaction, and whoever may see them."""
        rows = context.session.scalars(_by_id(), among(ids)).unique()
        return [load_object(cls, context, row) for row in rows]

    def view(self) -> dict[str, Any]:
        """As the API shows it, but for its rules."""
        view = {name: getattr(self, name) for name in self.fields}
        view["tenant_id"] = self.project_id
        view["exclude"] = list(self.exclude)
        view["origin"] = self.db_obj.origin
        view["expires_at"] = self.db_obj.expires_at
        view["tags"] = sorted(tag.tag for tag in self.db_obj.standard_attr.tags)
        for name in ("created_at", "updated_at", "expires_at"):
            view[name] = view[name] and view[name].strftime("%Y-%m-%dT%H:%M:%SZ")
        return view


def views(
    session: orm.Session,
    contracts: Sequence[FlowTap],
    wanted: list[str] | None = None,
    *,
    fill: bool = True,
) -> list[dict[str, Any]]:
    """Rules are most of a contract, so they are read only if they are wanted."""
    found = {each.id: each.view() | {"rules": None} for each in contracts}
    forms = {"rules", _AS_WRITTEN}.intersection(wanted or ["rules"])
    ruled = (each.id for each in contracts if forms and each.db_obj.rules_digest)
    for some in sets.in_parts(ruled):
        rows = session.execute(_RULES, among(some)).all()
        fills = fill and "rules" in forms
        filled = sets.fill(session, [(r.rules, fills and r.book_id) for r in rows])
        for row, rules in zip(rows, filled, strict=True):
            found[row.id]["rules"] = rules
            if _AS_WRITTEN in forms:
                found[row.id][_AS_WRITTEN] = row.rules
    blank = {_AS_WRITTEN: None}
    return [
        {name: whole[name] for name in wanted if name in whole} if wanted else view
        for view in found.values()
        for whole in [blank | view]
    ]


def delete(context: Any, **filters: Any) -> list[tuple[str, dict[str, Any]]]:
    """Returns the notifications that Neutron would send for a user's deletion."""
    contracts = FlowTap.get_objects(context, **filters)
    last = views(context.session, contracts, fill=False)
    for contract in contracts:
        context.session.delete(contract.db_obj)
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
