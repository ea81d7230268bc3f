"""The tunnel between the nodes' private namespaces.

A device keeps its socket in the namespace in which it was made. So one that is made on
the host and then moved sends by the host's routes, while the host sees nothing inside.
"""

import enum
import ipaddress
import re
import socket
from collections.abc import Mapping
from pathlib import Path

from pyroute2 import IPRoute
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD

from flowtap.pod_sync import Announcement
from flowtap.pods import layout
from flowtap.pods.errors import PodsError
from flowtap.pods.home import Home, netlink, run

VXLAN_PORT, WIREGUARD_PORT = 8474, 51874
_VXLAN, _WIREGUARD = "flowtap-pods", "flowtap-wg"
# What each adds to a packet, beside an IP header.
_VXLAN_BYTES, _WIREGUARD_BYTES = 30, 40
_KEY = re.compile(r"[A-Za-z0-9+/]{43}=")
_KEEPALIVE_SECONDS = 25


class Kind(enum.StrEnum):
    WIREGUARD = "wireguard"
    VXLAN = "vxlan"


class Tunnel:
    """VXLAN, perhaps inside WireGuard, and there between the same addresses."""

    def __init__(self, home: Home, kind: Kind, address: str) -> None:
        self._home, self.address = home, address
        self._is_sealed = kind is Kind.WIREGUARD
        header = 40 if ":" in address else 20
        outer = _mtu_at(address) - self._is_sealed * (header + _WIREGUARD_BYTES)
        #: Of the pods.
        self.mtu = outer - header - _VXLAN_BYTES
        self._peers: dict[str, str] = {}
        if (layout.WIREGUARD in home.devices()) != self._is_sealed:
            home.delete(layout.TUNNEL, layout.WIREGUARD)
        self.key = self._seal(outer) if self._is_sealed else ""
        if layout.TUNNEL not in home.devices():
            with netlink("make the tunnel", home.path if self.key else None) as links:
                if not links.link_lookup(ifname=_VXLAN):
                    links.link(
                        "add",
                        ifname=_VXLAN,
                        index=layout.TUNNEL if self.key else 0,
                        kind="vxlan",
                        vxlan_collect_metadata=1,
                        vxlan_learning=0,
                        vxlan_port=VXLAN_PORT,
                    )
                if not self.key:
                    self._bring_home(links, _VXLAN, layout.TUNNEL)
        with netlink("start the tunnel", home.path) as links:
            # A copy may be larger than a pod's own frames, and then goes in fragments.
            links.link("set", index=layout.TUNNEL, mtu=65000, state="up")

    def _bring_home(self, links: IPRoute, name: str, index: int) -> None:
        with self._home.path.open("rb") as there:
            (old,) = links.link_lookup(ifname=name)
            links.link("set", index=old, net_ns_fd=there.fileno(), new_ifindex=index)

    def _seal(self, mtu: int) -> str:
        """Returns the public key. The private one is in the device alone."""
        if layout.WIREGUARD not in self._home.devices():
            aim = "make a WireGuard device, without which use --across-nodes vxlan"
            with netlink(aim) as links:
                if not links.link_lookup(ifname=_WIREGUARD):
                    links.link("add", ifname=_WIREGUARD, kind="wireguard")
                self._bring_home(links, _WIREGUARD, layout.WIREGUARD)
        own = ipaddress.ip_address(self.address)
        with netlink("start WireGuard", self._home.path) as links:
            if own.version == 6:
                Path(f"/proc/sys/net/ipv6/conf/{_WIREGUARD}/disable_ipv6").write_text(
                    "0"
                )
            index = layout.WIREGUARD
            links.link("set", index=index, mtu=mtu, state="up")
            whole = {"address": self.address, "prefixlen": own.max_prefixlen}
            links.addr("replace", index=index, flags=IFA_F_NODAD, **whole)
            family = socket.AF_INET6 if own.version == 6 else socket.AF_INET
            links.route("replace", family=family, dst_len=0, oif=index)
        if not _KEY.match(self._wg("show", "public-key")):
            terms = "private-key", "/proc/self/fd/0", "listen-port", str(WIREGUARD_PORT)
            self._wg("set", *terms, text=run("wg", "genkey"))
        self._peers = dict.fromkeys(self._wg("show", "peers").split(), "")
        return self._wg("show", "public-key").strip()

    def _wg(self, verb: str, *words: str, text: str = "") -> str:
        with self._home.entered():
            return run("wg", verb, _WIREGUARD, *words, text=text)

    def reaches(self, node: Announcement) -> bool:
        """Both nodes come to the same answer."""
        try:
            version = ipaddress.ip_address(node.address).version
        except ValueError:
            return False
        return (
            version == ipaddress.ip_address(self.address).version
            and "%" not in node.address
            and node.address != self.address
            and bool(_KEY.fullmatch(node.key)) == self._is_sealed
        )

    def follow(self, nodes: Mapping[str, Announcement]) -> None:
        """They are those that it reaches."""
        wanted = {n.key: n.address for n in nodes.values() if self._is_sealed}
        words = []
        for key in self._peers.keys() - wanted.keys():
            words += ["peer", key, "remove"]
        for key, address in wanted.items() - self._peers.items():
            host = f"[{address}]" if ":" in address else address
            words += ["peer", key, "endpoint", f"{host}:{WIREGUARD_PORT}"]
            words += ["allowed-ips", address]
            words += ["persistent-keepalive", str(_KEEPALIVE_SECONDS)]
        if words:
            self._wg("set", *words)
        self._peers = wanted

    def last_heard(self) -> dict[str, int]:
        """By its key, when each node last shook hands, in Unix seconds, or 0."""
        lines = self._wg("show", "latest-handshakes") if self._is_sealed else ""
        return {key: int(at) for key, at in map(str.split, lines.splitlines())}


def _mtu_at(address: str) -> int:
    with netlink("read the host's devices") as links:
        for found in links.get_addr(address=address):
            return int(links.link("get", index=found["index"])[0].get("mtu"))
    raise PodsError(f"no device of this machine has {address}; correct --node-address")
