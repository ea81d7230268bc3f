"""The API definition of the ``flowtap`` extension, in neutron-lib's form."""

from typing import Any

from neutron_lib.constants import ATTR_NOT_SPECIFIED
from neutron_lib.db import constants as sizes

from flowtap.model import limits
from flowtap.model.contract import Action, Delivery, Direction, FailureMode
from flowtap.server.api import values

ALIAS = "flowtap"
IS_SHIM_EXTENSION = False
IS_STANDARD_ATTR_EXTENSION = False
NAME = "FlowTap"
DESCRIPTION = "Forward or redirect a port's traffic to a security monitor."
UPDATED_TIMESTAMP = "2026-12-25T00:00:00-00:00"

RESOURCE_NAME = "flowtap"
COLLECTION_NAME = "flowtaps"


def _read_only(**more: Any) -> dict[str, Any]:
    shown = {"is_visible": True, "is_filter": True}
    return {"allow_post": False, "allow_put": False, **shown, **more}


def _fixed(convert: values.Converter, **more: Any) -> dict[str, Any]:
    return _read_only(allow_post=True, convert_to=convert, **more)


def _editable(
    convert: values.Converter, default: Any = ATTR_NOT_SPECIFIED, **more: Any
) -> dict[str, Any]:
    """The defaults of a contract's terms are those of `Terms`."""
    return _fixed(convert, allow_put=True, default=default, **more)


_FILTER_ONLY = _read_only(is_visible=False)

RESOURCE_ATTRIBUTE_MAP = {
    COLLECTION_NAME: {
        "id": _read_only(primary_key=True, is_sort_key=True),
        "project_id": _fixed(
            values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE),
            required_by_policy=True,
            is_sort_key=True,
        ),
        "name": _editable(
            values.text("name", sizes.NAME_FIELD_SIZE), "", is_sort_key=True
        ),
        "owner": _fixed(
            values.text("owner", sizes.NAME_FIELD_SIZE), default="", is_sort_key=True
        ),
        "src_port_id": _fixed(values.identifier("src_port_id"), is_sort_key=True),
        # The plugin demands it, so that a request for a monitor is told why not.
        "dst_port_id": _editable(values.identifier("dst_port_id"), is_sort_key=True),
        "monitor_id": _editable(values.no_monitor("monitor_id"), is_visible=False),
        "member_id": _editable(values.no_monitor("member_id"), is_visible=False),
        "flow": _editable(values.canonical_flow),
        "exclude": _editable(values.excludes, is_filter=False),
        "action": _editable(values.choice("action", Action), is_sort_key=True),
        "direction": _editable(values.choice("direction", Direction), is_sort_key=True),
        "replies": _editable(values.boolean("replies")),
        "delivery": _editable(values.choice("delivery", Delivery), is_sort_key=True),
        "order": _editable(values.integer("order", limits.ORDERS), is_sort_key=True),
        "failure_mode": _editable(
            values.choice("failure_mode", FailureMode), is_sort_key=True
        ),
        "snaplen": _editable(values.integer("snaplen", limits.SNAPLENS, nullable=True)),
        "max_kbps": _editable(values.integer("max_kbps", limits.KBPS, nullable=True)),
        "provider": _fixed(
            values.boolean("provider"), default=False, enforce_policy=True
        ),
        "admin_state_up": _editable(
            values.boolean("admin_state_up"), True, is_sort_key=True
        ),
        "vlan_id": _read_only(
            convert_to=values.integer("vlan_id", range(1, limits.TAGGED_SOURCES + 1))
        ),
        "status": _read_only(is_sort_key=True),
        "status_detail": _read_only(is_filter=False),
        # No converter, as that would also be given the ``tags`` of a query.
        "tags": _read_only(allow_post=True, default=[], enforce_policy=True),
        "changed_since": _FILTER_ONLY,
        "tags-any": _FILTER_ONLY,
        "not-tags": _FILTER_ONLY,
        "not-tags-any": _FILTER_ONLY,
    }
}
SUB_RESOURCE_ATTRIBUTE_MAP: dict[str, Any] = {}
ACTION_MAP = {RESOURCE_NAME: {"stats": "GET"}}
ACTION_STATUS: dict[str, int] = {}
REQUIRED_EXTENSIONS = ["binding", "standard-attr-description"]
OPTIONAL_EXTENSIONS: list[str] = []
