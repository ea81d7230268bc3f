"""A contract as a versioned object, and who can see it."""

from typing import Any

import sqlalchemy as sa
from neutron.objects import base
from neutron_lib.db import model_query, standard_attr
from neutron_lib.objects import common_types
from oslo_utils import uuidutils
from oslo_versionedobjects import fields
from sqlalchemy import orm

from flowtap.server import errors
from flowtap.server.db import models, monitor_models  # noqa: F401  (foreign keys)


@base.NeutronObjectRegistry.register
class FlowTap(base.NeutronDbObject):
    """For reading. Writes take locks, in `flowtap.server.db.contracts`."""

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
        "flow": fields.StringField(),
        "exclude": fields.ListOfStringsField(),
        "action": fields.StringField(),
        "direction": fields.StringField(),
        "replies": fields.BooleanField(),
        "delivery": fields.StringField(),
        "order": fields.IntegerField(),
        "failure_mode": fields.StringField(),
        "snaplen": fields.IntegerField(nullable=True),
        "max_kbps": fields.IntegerField(nullable=True),
        "provider": fields.BooleanField(),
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

    def view(self, wanted: list[str] | None = None) -> dict[str, Any]:
        """As the API shows it."""
        view = {name: getattr(self, name) for name in self.fields}
        view["tenant_id"] = self.project_id
        view["exclude"] = list(self.exclude)
        view["rules"] = self.db_obj.rules
        view["tags"] = sorted(tag.tag for tag in self.db_obj.standard_attr.tags)
        for name in ("created_at", "updated_at"):
            view[name] = view[name] and view[name].strftime("%Y-%m-%dT%H:%M:%SZ")
        return {name: view[name] for name in wanted or view if name in view}


def hide_provider_rows(context: Any, model: Any, condition: Any) -> Any:
    if context.is_admin:
        return condition
    visible = model.provider == sa.false()
    return visible if condition is None else condition & visible


def _join_tags(context: Any, model: Any, query: Any) -> Any:
    """Left to itself, Neutron makes one more query for every 500 rows."""
    if query.column_descriptions[0]["expr"] is not model:
        return query
    tags = standard_attr.StandardAttribute.tags
    return query.options(orm.joinedload(model.standard_attr).joinedload(tags))


model_query.register_hook(
    models.FlowTap,
    "flowtap",
    query_hook=_join_tags,
    filter_hook=hide_provider_rows,
)
