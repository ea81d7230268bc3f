"""The attributes of a contract, in neutron-lib's form."""

import enum
from typing import Any

from neutron_lib.db import constants as sizes

from flowtap.model import limits
from flowtap.model.contract import TERMS, Term
from flowtap.server.api import values
from flowtap.server.api.attributes import FILTER_ONLY, editable, fixed, read_only
from flowtap.server.contracts import port_rules

RESOURCE_NAME = "flowtap"
COLLECTION_NAME = "flowtaps"

_SPECIAL_TERMS = {
    "flow": editable(values.canonical_flow),
    "exclude": editable(values.excludes, is_filter=False),
    "provider": fixed(values.boolean("provider"), default=False, enforce_policy=True),
}


def _attribute(term: Term) -> dict[str, Any]:
    """It has no default here, since that may depend on the action."""
    if term.name in _SPECIAL_TERMS:
        return _SPECIAL_TERMS[term.name]
    if issubclass(term.kind, enum.StrEnum):
        return editable(values.choice(term.name, term.kind), is_sort_key=True)
    if term.kind is bool:
        return editable(values.boolean(term.name))
    if term.default is None:
        return editable(values.integer(term.name, term.allowed, nullable=True))
    return editable(values.integer(term.name, term.allowed), is_sort_key=True)


ATTRIBUTES = {
    "id": read_only(primary_key=True, is_sort_key=True),
    "project_id": fixed(
        values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE),
        required_by_policy=True,
        is_sort_key=True,
    ),
    "name": editable(values.text("name", sizes.NAME_FIELD_SIZE), "", is_sort_key=True),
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
    "rules_as_written": read_only(is_filter=False),
    **{name: _attribute(term) for name, term in TERMS.items()},
    "admin_state_up": editable(
        values.boolean("admin_state_up"), True, is_sort_key=True
    ),
    "origin": editable(values.origin, None, is_filter=False),
    "expires_at": editable(values.moment("expires_at"), is_filter=False),
    "expires_in": editable(
        values.integer("expires_in", limits.EXPIRY_SECONDS, nullable=True),
        is_visible=False,
        is_filter=False,
    ),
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
}
