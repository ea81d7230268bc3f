"""Ask the node's kernel for the path to each sensor, and whether its next hop answers.

A sensor answers no copy, so this is all that a node can know of it.
"""

import contextlib
import socket
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink.rtnl import ndmsg, rt_type
from pyroute2.netlink.rtnl.ifinfmsg import IFF_NOARP

_DISCARD_PORT = 9
_CONFIRMED = ndmsg.NUD_REACHABLE | ndmsg.NUD_PERMANENT | ndmsg.NUD_NOARP
_RECHECKING = ndmsg.NUD_STALE | ndmsg.NUD_DELAY | ndmsg.NUD_PROBE


@dataclass(frozen=True)
class Hop:
    """The first on the way to an address."""

    device: str
    mtu: int
    state: int
    """Of the kernel's entry for the neighbour."""


@dataclass(frozen=True)
class Verdict:
    alive: bool | None = None
    misses: int = 0

    def after(self, state: int, allowed_misses: int) -> "Verdict":
        if state & _CONFIRMED:
            return Verdict(True)
        if state & _RECHECKING:
            return self
        if self.misses >= allowed_misses:
            return replace(self, alive=False)
        return replace(self, misses=self.misses + 1)


def hops(addresses: Collection[str]) -> dict[str, Hop]:
    """Of those that are other machines', and have a route."""
    if not addresses:
        return {}
    with IPRoute() as netlink:
        states = {}
        # A dump fails if the table changes meanwhile. That counts as one miss.
        with contextlib.suppress(NetlinkError):
            for each in netlink.get_neighbours(family=socket.AF_INET):
                states[each["ifindex"], each.get_attr("NDA_DST")] = each["state"]
        found = {address: _hop(netlink, address, states) for address in addresses}
    return {address: hop for address, hop in found.items() if hop}


def _hop(netlink: Any, address: str, states: dict[tuple[int, str], int]) -> Hop | None:
    try:
        (route,) = netlink.route("get", dst=address)
        (link,) = netlink.link("get", index=route.get_attr("RTA_OIF"))
    except NetlinkError:
        return None
    if route["type"] != rt_type["unicast"]:
        return None
    mtus = link.get_attr("IFLA_MTU"), route.get_nested("RTA_METRICS", "RTAX_MTU")
    neighbour = link["index"], route.get_attr("RTA_GATEWAY") or address
    state = ndmsg.NUD_NOARP if link["flags"] & IFF_NOARP else states.get(neighbour, 0)
    return Hop(link.get_attr("IFLA_IFNAME"), min(filter(None, mtus)), state)


def solicit(address: str, hop: Hop) -> None:
    """Make the kernel ask for the next hop, unless that has answered lately.

    The userspace datapath overhears the answer. Otherwise it would drop the first copy,
    and only then ask.
    """
    if hop.state & _CONFIRMED:
        return
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
    ):
        sender.sendto(b"", socket.MSG_DONTWAIT, (address, _DISCARD_PORT))
