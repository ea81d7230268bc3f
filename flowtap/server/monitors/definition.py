"""The API definition of monitors and members, and the body of a member's report."""

from typing import Any

from neutron_lib.db import constants as sizes

from flowtap.model import limits
from flowtap.model.contract import Delivery
from flowtap.model.monitor import MemberSelection, Mode
from flowtap.model.remote import Remote
from flowtap.server import errors
from flowtap.server.api import values
from flowtap.server.api.attributes import FILTER_ONLY, editable, fixed, read_only

RESOURCE_NAME = "flowtap_monitor"
COLLECTION_NAME = "flowtap_monitors"
MEMBER = "member"
MEMBERS = "members"
REMOTE_CHARACTERS = 64

_WORD_CHARACTERS = 64
_CAPABILITIES = 64
_PORTS = 65536
_RATES = ("cpu", "packets_per_second", "bits_per_second", "drops_per_second")

_NAME = editable(values.text("name", sizes.NAME_FIELD_SIZE), "", is_sort_key=True)
_PROJECT = values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE)


def _remote(value: Any) -> str | None:
    if value is None:
        return None
    text = values.check_text("remote", value, REMOTE_CHARACTERS)
    try:
        Remote.parse(text)
    except ValueError as error:
        raise errors.FlowTapInvalid(attribute="remote", reason=f"{error}.") from None
    return text


ATTRIBUTES = {
    "id": read_only(primary_key=True, is_sort_key=True),
    "project_id": fixed(_PROJECT, required_by_policy=True, is_sort_key=True),
    "name": _NAME,
    "mode": fixed(
        values.choice("mode", Mode), default=Mode.PASSIVE.value, is_sort_key=True
    ),
    "shared": editable(
        values.boolean("shared"),
        False,
        required_by_policy=True,
        enforce_policy=True,
        is_sort_key=True,
    ),
    "delivery": editable(values.choice("delivery", Delivery), is_sort_key=True),
    "selection": editable(
        values.choice("selection", MemberSelection),
        MemberSelection.LOCAL.value,
        is_sort_key=True,
    ),
    "capabilities": read_only(is_filter=False),
    "changed_since": FILTER_ONLY,
}

MEMBER_ATTRIBUTES = {
    "id": read_only(primary_key=True, is_sort_key=True),
    # Always the monitor's, but clients send it and Neutron's rules need it.
    "project_id": fixed(_PROJECT, required_by_policy=True),
    "monitor_id": read_only(is_filter=False),
    "name": _NAME,
    "port_id": fixed(
        values.identifier("port_id", nullable=True), default=None, is_sort_key=True
    ),
    "remote": fixed(_remote, default=None),
    "return_port_id": fixed(
        values.identifier("return_port_id", nullable=True), default=None
    ),
    "weight": editable(values.integer("weight", limits.WEIGHTS), 1, is_sort_key=True),
    "admin_state_up": editable(
        values.boolean("admin_state_up"), True, is_sort_key=True
    ),
    "host": read_only(),
    "health": read_only(is_sort_key=True),
    "health_detail": read_only(is_filter=False),
    "sources": read_only(is_filter=False),
    "load": read_only(is_filter=False),
}


# The keys of a report that list assignments.
HELD = ("loaded", "refused")
# Those that tell whether the member is alive, with their defaults.
VITALS = {"running": True, "interval": 30}


def report(body: Any) -> dict[str, Any]:
    given = values.record("the body", body, ("report",))["report"]
    if isinstance(given, dict):
        given = {"ports": {}, "loaded": [], "refused": [], **VITALS, **given}
    given = values.record(
        "report", given, ("engine", "capabilities", *_RATES, "ports", *HELD, *VITALS)
    )
    ports = given["ports"]
    if not isinstance(ports, dict) or len(ports) > _PORTS:
        raise values.expected("ports", f"an object with at most {_PORTS} keys", ports)
    port_id = values.identifier("a key of ports")
    # Any word, since a newer daemon may know more engines and capabilities.
    words = values.items("capabilities", given["capabilities"], _CAPABILITIES)
    held = {name: values.items(name, given[name], _PORTS, "objects") for name in HELD}
    return {
        "engine": _word("engine", given["engine"]),
        "running": values.boolean("running")(given["running"]),
        "interval": min(_rate("interval", given["interval"]), VITALS["interval"]),
        "capabilities": sorted({_word(*item) for item in words}),
        **{name: _rate(name, given[name]) for name in _RATES},
        "ports": {port_id(id): _rate(f"ports[{id}]", n) for id, n in ports.items()},
        **{name: [_loaded(*item) for item in held[name]] for name in HELD},
    }


def _loaded(where: str, value: Any) -> dict[str, Any]:
    item = values.record(where, value, ("vlan_id", "port_id", "digest"))
    vlan_id = values.integer(f"{where}.vlan_id", values.VLAN_IDS, nullable=True)
    return {
        "vlan_id": vlan_id(item["vlan_id"]),
        "port_id": values.identifier(f"{where}.port_id")(item["port_id"]),
        "digest": _word(f"{where}.digest", item["digest"]),
    }


def _word(attribute: str, value: Any) -> str:
    return values.check_text(attribute, value, _WORD_CHARACTERS)


def _rate(attribute: str, value: Any) -> Any:
    if type(value) not in (int, float) or not 0 <= value < 2**63:
        raise values.expected(attribute, "a number, 0 or more", value)
    return value
