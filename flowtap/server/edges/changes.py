"""Note for each shard what has changed. It finds the addresses when it next calls."""

import enum
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from sqlalchemy.orm import Session

from flowtap.model.edge import ANYWHERE
from flowtap.server.edges.models import FlowTapEdgeChange, FlowTapShard


class Cause(enum.StrEnum):
    PLACE = "place"
    """A network's id, and an address or prefix on it."""
    PORT = "port"
    FLOATING_IP = "floating ip"
    GROUP = "group"
    """The rules of a security group."""
    REMOTE = "remote"
    """The addresses in a security group or an address group."""
    BOOK = "book"
    SUBNETS = "subnets"


Change = tuple[Cause, str]

LISTENING: Any = sa.select(FlowTapShard.id).where(FlowTapShard.session.is_not(None))
_OF_A_PORT = (
    *("fixed_ips", "allowed_address_pairs", "security_groups", "device_owner"),
    *("port_security_enabled", portbindings.HOST_ID, portbindings.VIF_DETAILS),
)


def note(session: Session, changes: Collection[Change]) -> None:
    shard_ids = session.scalars(LISTENING).all() if changes else ()
    rows = [
        {"shard_id": id, "cause": cause.value, "subject": subject}
        for id in shard_ids
        for cause, subject in changes
    ]
    if rows:
        session.execute(sa.insert(FlowTapEdgeChange), rows)


def place(network_id: str, text: str) -> Change:
    return Cause.PLACE, f"{network_id} {text}"


def of_port(old: Mapping[str, Any], new: Mapping[str, Any]) -> set[Change]:
    """A port that does not exist is empty. Most updates are only of its status."""
    if all(old.get(name) == new.get(name) for name in _OF_A_PORT):
        return set()
    places = [set(_places(port)) for port in (old, new)]
    groups = [set(port.get("security_groups") or ()) for port in (old, new)]
    moved = groups[0] ^ groups[1] if places[0] == places[1] else groups[0] | groups[1]
    return {*places[0], *places[1], *((Cause.REMOTE, id) for id in moved)}


def _places(port: Mapping[str, Any]) -> Iterator[Change]:
    for each in (*port.get("fixed_ips", ()), *port.get("allowed_address_pairs", ())):
        yield place(port["network_id"], str(each["ip_address"]))
    # Such a port may answer at any address that another only reserves.
    is_open = port.get("port_security_enabled") is False
    if is_open and not port["device_owner"].startswith(
        constants.DEVICE_OWNER_NETWORK_PREFIX
    ):
        yield from (place(port["network_id"], str(all)) for all in ANYWHERE.values())
