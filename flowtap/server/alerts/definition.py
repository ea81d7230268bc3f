"""The API definition of alerts."""

from typing import Any

from neutron_lib.db import constants as sizes

from flowtap.model.alert import Severity, Verdict, printable
from flowtap.server.api import values
from flowtap.server.api.attributes import FILTER_ONLY, fixed, read_only

RESOURCE_NAME = "flowtap_alert"
COLLECTION_NAME = "flowtap_alerts"

CHARACTERS = {
    "rule": sizes.NAME_FIELD_SIZE,
    "src_service": sizes.NAME_FIELD_SIZE,
    "dst_service": sizes.NAME_FIELD_SIZE,
    "pod_service": sizes.NAME_FIELD_SIZE,
    "node": sizes.NAME_FIELD_SIZE,
    "request": 1024,
    "detail": 2048,
    "community_id": 64,
    "protocol": 16,
}
# What a double, and so any reader of JSON, holds exactly.
WHOLE_NUMBERS = range(2**53)

_POD = r"[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}"
_PORTS = range(65536)
_PROTOCOLS = {"1": "icmp", "6": "tcp", "17": "udp", "58": "icmp", "132": "sctp"}


def _text(attribute: str) -> values.Converter:
    """Never refused for what it holds, or an attacker could silence their alert."""

    def convert(value: Any) -> str:
        if not isinstance(value, str | None):
            raise values.expected(attribute, "a string", value)
        return printable(value or "", CHARACTERS[attribute])

    return convert


def _protocol(value: Any) -> str:
    word = _text("protocol")(str(value) if type(value) is int else value).lower()
    return _PROTOCOLS.get(word, word)[: CHARACTERS["protocol"]]


def _optional_text(attribute: str, **more: Any) -> dict[str, Any]:
    return fixed(_text(attribute), default="", **more)


def _port(attribute: str) -> dict[str, Any]:
    return fixed(values.integer(attribute, _PORTS, nullable=True), default=None)


def _seen(attribute: str) -> dict[str, Any]:
    return fixed(
        values.moment(attribute), default=None, is_filter=False, is_sort_key=True
    )


ATTRIBUTES = {
    "id": read_only(convert_to=values.identifier("id"), is_sort_key=True),
    # Neutron puts the primary key into the link to the next page. With an id there,
    # a repeat of that alert would make the next page start too late.
    "seq": read_only(primary_key=True, is_filter=False, is_sort_key=True),
    # Neutron adds the caller's to every request. The stored one is the assignment's.
    "project_id": fixed(
        values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE), required_by_policy=True
    ),
    "monitor_id": fixed(values.identifier("monitor_id")),
    # This is no filter, since a tenant could tell a shared monitor's members apart by
    # it.
    "member_id": fixed(values.identifier("member_id"), is_filter=False),
    "port_id": fixed(values.identifier("port_id")),
    "peer_port_id": read_only(is_filter=False),
    "pod": read_only(convert_to=values.like("pod", _POD, "NAMESPACE/NAME")),
    "pod_uid": read_only(
        convert_to=values.like("pod_uid", "[a-z0-9-]{1,64}", "a pod's uid")
    ),
    "pod_service": read_only(convert_to=_text("pod_service")),
    "node": read_only(convert_to=_text("node")),
    "vlan_id": fixed(
        values.integer("vlan_id", values.VLAN_IDS, nullable=True),
        default=None,
        is_visible=False,
        is_filter=False,
    ),
    "count": fixed(
        values.integer("count", WHOLE_NUMBERS[1:]),
        default=1,
        is_filter=False,
        is_sort_key=True,
    ),
    "first_seen": _seen("first_seen"),
    "last_seen": _seen("last_seen"),
    "severity": fixed(
        values.choice("severity", Severity), default=Severity.MEDIUM.value
    ),
    "verdict": fixed(values.choice("verdict", Verdict)),
    "rule": fixed(_text("rule")),
    "protocol": fixed(_protocol, default=""),
    "src_ip": fixed(values.address("src_ip"), default=None),
    "src_port": _port("src_port"),
    "dst_ip": fixed(values.address("dst_ip"), default=None),
    "dst_port": _port("dst_port"),
    "src_service": _optional_text("src_service"),
    "dst_service": _optional_text("dst_service"),
    "request": _optional_text("request", is_filter=False),
    "community_id": _optional_text("community_id"),
    "detail": _optional_text("detail", is_filter=False),
    "since_seq": FILTER_ONLY
    | {"convert_to": values.integer("since_seq", WHOLE_NUMBERS)},
    "seen_since": FILTER_ONLY | {"convert_to": values.moment("seen_since")},
    "service": FILTER_ONLY | {"convert_to": _text("src_service")},
}
