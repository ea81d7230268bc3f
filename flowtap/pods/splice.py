"""Put a pod's stack between the pod and its CNI, and take it out again.

    before:   pod: eth0 == host: the CNI's veth
    after:    pod: eth0 == private: inner      private: outer == host: the CNI's veth

The outer device is the pod's old end. The new devices have the indexes of the old ones,
each as its peer sees it, so the CNI's CHECK still finds that its two ends are a pair.
"""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute
from pyroute2.netlink.rtnl import ndmsg, rt_proto
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, IFA_F_NOPREFIXROUTE
from pyroute2.netlink.rtnl.rtmsg import RTNH_F_ONLINK

from flowtap.pods import layout
from flowtap.pods.errors import PodsError
from flowtap.pods.home import Home, netlink

# Those that plugins set. The kernel's own link-local address would come too late.
_SETTINGS = {
    "ipv4": "arp_accept arp_announce arp_filter arp_ignore arp_notify forwarding "
    "rp_filter accept_redirects send_redirects route_localnet",
    "ipv6": "disable_ipv6 accept_dad accept_ra accept_redirects autoconf forwarding",
}
_OWN_LINK_LOCAL = {"ipv6/conf/{}/addr_gen_mode": "1"}


@dataclass(frozen=True)
class Interface:
    """A pod's, with all that its CNI has configured."""

    namespace: str
    name: str
    index: int
    #: Of the host's end.
    peer: int
    mac: str
    mtu: int
    #: Each as pyroute2 adds it.
    addresses: list[dict[str, Any]]
    routes: list[Any]
    neighbours: list[tuple[str, str]]
    settings: dict[str, str]

    @classmethod
    def read(cls, namespace: str, name: str) -> "Interface":
        with netlink(f"read {name} in {namespace}", namespace) as links:
            (link,) = links.link("get", ifname=name)
            if (kind := link.get(("linkinfo", "kind"))) != "veth":
                raise PodsError(
                    f"{name} is of the kind {kind}, and a stack needs a veth"
                )
            index, settings = link["index"], dict(_read_settings(name))
            routes = list(links.get_routes(oif=index))
            implied = {(r.get("dst"), r["dst_len"]) for r in routes if _is_implied(r)}
            addresses = [
                _address(each, implied)
                for each in links.get_addr(index=index)
                if not is_link_local(each.get("address"))
            ]
            if settings.get("ipv6/conf/{}/disable_ipv6") == "0":
                own = {"address": _link_local(link.get("address")), "prefixlen": 64}
                addresses.append({**own, "flags": IFA_F_NODAD})
                settings = _OWN_LINK_LOCAL | settings
            routes = [route for route in routes if not _is_implied(route)]
            neighbours = [
                (each.get("dst"), each.get("lladdr"))
                for each in links.get_neighbours(ifindex=index)
                if each["state"] & ndmsg.states["permanent"]
            ]
        return cls(
            *(namespace, name, index, link.get("link"), link.get("address")),
            *(link.get("mtu"), addresses, routes, neighbours, settings),
        )

    @property
    def gateways(self) -> tuple[str, ...]:
        return tuple(sorted({g for r in self.routes if (g := r.get("RTA_GATEWAY"))}))

    def configure(self, index: int) -> None:
        """Makes another device of this name into this one."""
        with netlink(f"configure {self.name}", self.namespace) as links:
            for name, value in self.settings.items():
                _setting(name, self.name).write_text(value)
            links.link("set", index=index, state="up")
            for address in self.addresses:
                links.addr("add", index=index, **address)
            # A gateway must be reachable before a route can name it.
            for route in sorted(self.routes, key=_has_gateway):
                _add_route(links, route, index)
            for neighbour, mac in self.neighbours:
                state = ndmsg.states["permanent"]
                links.neigh(
                    "add", ifindex=index, dst=neighbour, lladdr=mac, state=state
                )


def _is_implied(route: Any) -> bool:
    return bool(route["proto"] == rt_proto["kernel"])


def _address(found: Any, implied: set[tuple[str, int]]) -> dict[str, Any]:
    """A CNI may have deleted the route that came with it."""
    address, length = found.get("local") or found.get("address"), found["prefixlen"]
    network = ipaddress.ip_network((address, length), strict=False)
    has_route = (str(network.network_address), length) in implied
    terms = {
        "address": address,
        "prefixlen": length,
        "broadcast": found.get("broadcast"),
        "flags": IFA_F_NODAD | (0 if has_route else IFA_F_NOPREFIXROUTE),
    }
    return {name: value for name, value in terms.items() if value is not None}


def is_link_local(address: str) -> bool:
    return address.startswith("fe80:")


def _link_local(mac: str) -> str:
    own = bytes.fromhex(mac.replace(":", ""))
    host = bytes([own[0] ^ 2]) + own[1:3] + b"\xff\xfe" + own[3:]
    return str(ipaddress.IPv6Address(b"\xfe\x80" + bytes(6) + host))


def _setting(name: str, device: str) -> Path:
    return Path("/proc/sys/net", name.format(device))


def _read_settings(device: str) -> Iterator[tuple[str, str]]:
    for family, names in _SETTINGS.items():
        # The kernel may have no IPv6.
        with contextlib.suppress(FileNotFoundError):
            for name in (f"{family}/conf/{{}}/{each}" for each in names.split()):
                yield name, _setting(name, device).read_text().strip()


def _has_gateway(route: Any) -> bool:
    return bool(route.get("RTA_GATEWAY") or route.get("RTA_VIA"))


def _add_route(links: IPRoute, route: Any, index: int) -> None:
    terms = {
        name: route[name] for name in ("family", "dst_len", "scope", "proto", "type")
    }
    for name in ("dst", "gateway", "via", "priority", "prefsrc", "table", "metrics"):
        if (value := route.get_attr(f"RTA_{name.upper()}")) is not None:
            terms[name] = value
    # The other flags tell of the old device's state.
    links.route("append", oif=index, flags=route["flags"] & RTNH_F_ONLINK, **terms)


@contextlib.contextmanager
def _descriptor(namespace: str | Path) -> Iterator[int]:
    with open(namespace, "rb") as file:
        yield file.fileno()


def splice(
    home: Home, old: Interface, mtu: int, attach: Callable[[list[int]], None]
) -> None:
    """``attach`` gives devices their programs, before any frame can cross them.

    After a failure the pod has its own device back.
    """
    inner, outer = old.peer, layout.OUTER + old.peer
    with (
        netlink(f"take {old.name} from the pod", old.namespace) as links,
        _descriptor(home.path) as there,
    ):
        moved = {"net_ns_fd": there, "new_ifindex": outer, "ifname": f"o{inner}"}
        links.link("set", index=old.index, **moved)
    try:
        _insert(home, old, mtu, attach)
    except BaseException:
        _restore(home, inner, old)
        raise


def _insert(
    home: Home, old: Interface, mtu: int, attach: Callable[[list[int]], None]
) -> None:
    inner, outer = old.peer, layout.OUTER + old.peer
    with (
        netlink(f"give the pod a new {old.name}", home.path) as links,
        _descriptor(old.namespace) as there,
    ):
        # pyroute2's own form of a peer has no index.
        end = {"IFNAME": old.name, "ADDRESS": old.mac, "MTU": mtu, "NET_NS_FD": there}
        peer = {"index": outer, "attrs": [(f"IFLA_{k}", v) for k, v in end.items()]}
        data = {"attrs": [("VETH_INFO_PEER", peer)]}
        kind = {"attrs": [("IFLA_INFO_KIND", "veth"), ("IFLA_INFO_DATA", data)]}
        links.link("add", ifname=f"i{inner}", index=inner, mtu=old.mtu, linkinfo=kind)
        attach([inner, outer])
        for index in (inner, outer):
            links.link("set", index=index, state="up")
    old.configure(outer)


def unsplice(home: Home, id: int, namespace: str, name: str) -> None:
    _restore(home, id, Interface.read(namespace, name))


def _restore(home: Home, id: int, wanted: Interface) -> None:
    home.delete(id)
    outer = layout.OUTER + id
    with (
        netlink(f"give the pod its {wanted.name} back", home.path) as links,
        _descriptor(wanted.namespace) as there,
    ):
        links.link("set", index=outer, net_ns_fd=there, ifname=wanted.name)
    wanted.configure(outer)


def find(directory: Path, addresses: set[str]) -> Iterator[tuple[str, str, str]]:
    """The namespace and the device of each of these addresses that a pod has."""
    for namespace in map(str, directory.glob("*")):
        # It may go at any moment.
        with contextlib.suppress(PodsError), netlink("look", namespace) as links:
            found = [
                (address, namespace, socket.if_indextoname(each["index"]))
                for each in links.get_addr()
                if (address := each.get("address")) in addresses
            ]
            if not os.path.samefile(namespace, "/proc/self/ns/net"):
                yield from found
