"""Connect to a sink, by an address that has been checked and by no other."""

import contextlib
import ipaddress
import socket
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg
from sqlalchemy.orm import Session

from flowtap.model.rules import Network
from flowtap.server.db.models import FlowTapNode
from flowtap.server.neutron_private import ExternalNetwork, Subnet
from flowtap.server.sinks import targets
from flowtap.server.sinks.targets import Address, Target

SECONDS = 5
_LOCAL = ("127.0.0.0/8", "::1/128", "169.254.0.0/16", "fe80::/10")
_MOST_ADDRESSES = 3
# Tells neither the address nor whether the name exists inside the cloud.
_REFUSED = (
    "the host has no address that a sink may reach; the cloud's operator can allow one "
    "in sink_networks"
)


class Unreachable(OSError):
    pass


def own_networks(session: Session) -> list[Network]:
    """The cloud's: its nodes, and the addresses of its routers and floating IPs."""
    outside: Any = sa.select(Subnet.cidr).join(
        ExternalNetwork, ExternalNetwork.network_id == Subnet.network_id
    )
    nodes = sa.select(FlowTapNode.address).where(FlowTapNode.address.is_not(None))
    texts = (*_LOCAL, *session.scalars(outside), *session.scalars(nodes))
    return [ipaddress.ip_network(text) for text in texts]


def check(target: Target, own: Collection[Network]) -> None:
    """At once, for a URL that has an address. A name is checked at each delivery."""
    with contextlib.suppress(ValueError):
        if not _is_allowed(ipaddress.ip_address(target.host), own):
            raise Unreachable(_REFUSED)


def connect(target: Target, own: Collection[Network]) -> socket.socket:
    found = []
    with contextlib.suppress(socket.gaierror):
        found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    addresses = [ipaddress.ip_address(each[4][0]) for each in found]
    failure: OSError = Unreachable(_REFUSED)
    for address in [a for a in addresses if _is_allowed(a, own)][:_MOST_ADDRESSES]:
        try:
            return socket.create_connection((str(address), target.port), SECONDS)
        except OSError as error:
            failure = error
    raise failure


def _is_allowed(address: Address, own: Collection[Network]) -> bool:
    if not address.is_loopback and _is_here(meant := targets.meant(address)):
        own = [*own, ipaddress.ip_network(meant)]
    return targets.may_reach(address, cfg.CONF.flowtap.sink_networks, own)


def _is_here(address: Address) -> bool:
    """Linux sends to an address of its own from that very address. Nothing is sent."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with (
        contextlib.suppress(OSError),
        socket.socket(family, socket.SOCK_DGRAM) as probe,
    ):
        probe.connect((str(address), 9))
        return ipaddress.ip_address(probe.getsockname()[0]) == address
    return False
