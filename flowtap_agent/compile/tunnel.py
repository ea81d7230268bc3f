"""The format of the tunnel between nodes, and the flows of the tunnel itself.

It is VXLAN on a UDP port of its own. The 24 bits of the VNI are::

    version (2) | kind (2) | direction (1) | channel (19)

The frame inside is the VM's, unchanged: a monitor's VLAN tag is pushed and popped
on the monitor's node, so a frame that fits a tenant's VXLAN network fits here.
"""

import enum
import ipaddress
from collections.abc import Iterator

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.export import Exit
from flowtap_agent.compile.flows import (
    TO_CONTROLLER,
    TO_IN_PORT,
    Action,
    Bits,
    Move,
    Output,
    Resubmit,
    SwitchFlow,
    Term,
)
from flowtap_agent.compile.layout import flow

VERSION = 1


class Kind(enum.IntEnum):
    UNTAGGED = 0
    """For a monitor, as it is."""
    TAGGED = 1
    """For a monitor, to be given the channel's VLAN tag."""
    RETURNED = 2
    PROBE = 3
    """The direction bit tells an answer from a question."""


def vni(kind: Kind, direction: int, channel: int = 0) -> int:
    return VERSION << 22 | kind << 20 | direction << 19 | channel


def _address_field(end: str, address: str) -> Bits:
    parsed = ipaddress.ip_address(address)
    return Bits(f"tun_ipv{parsed.version}_{end}", parsed.max_prefixlen)


def send(
    ofport: int, address: str, number: int, max_len: int | None = None
) -> list[Action]:
    return [
        p.TUNNEL_ID.load(number),
        _address_field("dst", address).load(int(ipaddress.ip_address(address))),
        Output(ofport, max_len),
    ]


def export(way: Exit, max_len: int | None) -> list[Action]:
    """To a sensor, which is outside this format: the number is the member's key."""
    # A frame that a monitor has handed back may have come by an IPv6 underlay.
    forget = _address_field("dst", "::").load(0)
    return [forget, *send(way.ofport, str(way.remote.address), way.remote.key, max_len)]


def received(address: str, number: int) -> list[Term]:
    """Match a VNI, and only from the node that is expected to send it."""
    return [
        p.TUNNEL_ID.equals(number),
        _address_field("src", address).equals(int(ipaddress.ip_address(address))),
    ]


def flows(ofport: int, address: str) -> Iterator[SwitchFlow]:
    """Keep the tunnel's frames out of Neutron's tables, and answer probes.

    This is the loop filter. Nothing that arrives here is ever switched: it is a
    known channel's or it is dropped, so a broadcast cannot come round again.
    """
    yield flow(
        ovs.LOCAL_SWITCHING,
        priorities.TUNNEL,
        [p.IN_PORT.equals(ofport)],
        [Resubmit(p.Table.TUNNEL)],
    )
    yield flow(p.Table.TUNNEL, priorities.Tunnel.DROP_THE_REST, [], [])
    # The switch answers by itself, so it goes on doing so while its agent is down.
    yield flow(
        p.Table.TUNNEL,
        priorities.Tunnel.KNOWN,
        [p.TUNNEL_ID.equals(vni(Kind.PROBE, 0))],
        [
            Move(_address_field("src", address), _address_field("dst", address)),
            p.TUNNEL_ID.load(vni(Kind.PROBE, 1)),
            Output(TO_IN_PORT),
        ],
    )
    yield flow(
        p.Table.TUNNEL,
        priorities.Tunnel.KNOWN,
        [p.TUNNEL_ID.equals(vni(Kind.PROBE, 1))],
        [Output(TO_CONTROLLER)],
    )
