"""The API definition of links, and of the body in which a daemon reports them."""

from typing import Any

from flowtap.model import limits
from flowtap.server.alerts import definition as alert_definition
from flowtap.server.api import values
from flowtap.server.api.attributes import read_only

RESOURCE_NAME = "flowtap_link"
COLLECTION_NAME = "flowtap_links"

_ALERT = alert_definition.ATTRIBUTES
_ENDS = ("port_id", "src_ip", "dst_ip", "protocol", "dst_port")

ATTRIBUTES = {
    "id": read_only(
        convert_to=values.identifier("id"), primary_key=True, is_sort_key=True
    ),
    "project_id": read_only(
        convert_to=_ALERT["project_id"]["convert_to"], required_by_policy=True
    ),
    **{name: read_only(convert_to=_ALERT[name]["convert_to"]) for name in _ENDS},
    **{name: _ALERT[name] for name in ("pod", "pod_uid", "pod_service")},
    **{
        name: read_only(convert_to=values.boolean(name))
        for name in ("answered", "provider")
    },
    **{
        name: read_only(is_filter=False)
        for name in ("src_service", "dst_service", "count", "first_seen", "last_seen")
    },
    "seen_since": _ALERT["seen_since"],
}

#: Each attribute's converter, and its default.
REPORTED: dict[str, tuple[values.Converter, Any]] = {
    **{
        name: (_ALERT[name]["convert_to"], None)
        for name in (*_ENDS, "vlan_id", "first_seen", "last_seen")
    },
    "count": (values.integer("count", alert_definition.WHOLE_NUMBERS), 1),
    "answered": (values.boolean("answered"), True),
}
_REQUIRED = ("port_id", "src_ip", "dst_ip", "protocol")


def reports(body: Any) -> list[dict[str, Any]]:
    """Unknown keys are ignored, as they may come from a newer daemon."""
    given = values.record("body", body, ("links",))["links"]
    items = values.items("links", given, limits.LINKS_IN_A_REQUEST, "objects")
    return [values.report(where, item, REPORTED, _REQUIRED) for where, item in items]
