"""The API definition of the ``flowtap`` extension, in neutron-lib's form."""

from typing import Any

from neutron_lib.db import constants as sizes

from flowtap.model import limits
from flowtap.model.contract import Action, Delivery, Direction, FailureMode
from flowtap.server.alerts import definition as alert_definition
from flowtap.server.api import values
from flowtap.server.api.attributes import FILTER_ONLY, editable, fixed, read_only
from flowtap.server.contracts import port_rules
from flowtap.server.links import definition as link_definition
from flowtap.server.monitors import definition as monitor_definition
from flowtap.server.policies import definition as policy_definition

ALIAS = "flowtap"
IS_SHIM_EXTENSION = False
IS_STANDARD_ATTR_EXTENSION = False
NAME = "FlowTap"
DESCRIPTION = "Forward or redirect a port's traffic to a security monitor."
UPDATED_TIMESTAMP = "2026-12-25T00:00:00-00:00"

RESOURCE_NAME = "flowtap"
COLLECTION_NAME = "flowtaps"

# The defaults of a contract's terms are those of `Terms`.
RESOURCE_ATTRIBUTE_MAP = {
    COLLECTION_NAME: {
        "id": read_only(primary_key=True, is_sort_key=True),
        "project_id": fixed(
            values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE),
            required_by_policy=True,
            is_sort_key=True,
        ),
        "name": editable(
            values.text("name", sizes.NAME_FIELD_SIZE), "", is_sort_key=True
        ),
        "owner": fixed(
            values.text("owner", sizes.NAME_FIELD_SIZE), default="", is_sort_key=True
        ),
        "src_port_id": fixed(values.identifier("src_port_id"), is_sort_key=True),
        "dst_port_id": editable(
            values.identifier("dst_port_id", nullable=True), is_sort_key=True
        ),
        "monitor_id": editable(
            values.identifier("monitor_id", nullable=True), is_sort_key=True
        ),
        "member_id": editable(
            values.identifier("member_id", nullable=True), None, enforce_policy=True
        ),
        "rules": editable(port_rules.bounded, is_filter=False),
        "flow": editable(values.canonical_flow),
        "exclude": editable(values.excludes, is_filter=False),
        "action": editable(values.choice("action", Action), is_sort_key=True),
        "direction": editable(values.choice("direction", Direction), is_sort_key=True),
        "replies": editable(values.boolean("replies")),
        "delivery": editable(values.choice("delivery", Delivery), is_sort_key=True),
        "order": editable(values.integer("order", limits.ORDERS), is_sort_key=True),
        "failure_mode": editable(
            values.choice("failure_mode", FailureMode), is_sort_key=True
        ),
        "snaplen": editable(values.integer("snaplen", limits.SNAPLENS, nullable=True)),
        "max_kbps": editable(values.integer("max_kbps", limits.KBPS, nullable=True)),
        "provider": fixed(
            values.boolean("provider"), default=False, enforce_policy=True
        ),
        "admin_state_up": editable(
            values.boolean("admin_state_up"), True, is_sort_key=True
        ),
        "origin": editable(values.origin, None, is_filter=False),
        "together_with": read_only(
            allow_put=True,
            convert_to=values.siblings,
            is_visible=False,
            is_filter=False,
        ),
        "vlan_id": read_only(convert_to=values.integer("vlan_id", values.VLAN_IDS)),
        "status": read_only(is_sort_key=True),
        "status_detail": read_only(is_filter=False),
        # No converter, as that would also be given the ``tags`` of a query.
        "tags": read_only(allow_post=True, default=[], enforce_policy=True),
        "changed_since": FILTER_ONLY,
        "tags-any": FILTER_ONLY,
        "not-tags": FILTER_ONLY,
        "not-tags-any": FILTER_ONLY,
    },
    policy_definition.COLLECTION_NAME: policy_definition.ATTRIBUTES,
    monitor_definition.COLLECTION_NAME: monitor_definition.ATTRIBUTES,
    alert_definition.COLLECTION_NAME: alert_definition.ATTRIBUTES,
    link_definition.COLLECTION_NAME: link_definition.ATTRIBUTES,
}
SUB_RESOURCE_ATTRIBUTE_MAP: dict[str, Any] = {}
ACTION_MAP = {
    RESOURCE_NAME: {"stats": "GET"},
    policy_definition.RESOURCE_NAME: {policy_definition.REPORT_ACTION: "PUT"},
}
ACTION_STATUS: dict[str, int] = {}
REQUIRED_EXTENSIONS = ["binding", "standard-attr-description"]
OPTIONAL_EXTENSIONS: list[str] = []
