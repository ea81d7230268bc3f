"""Read a sink's URL, and say which addresses a sink may reach. Pure."""

import ipaddress
import urllib.parse
from collections.abc import Collection
from typing import NamedTuple

from flowtap.model.rules import Network

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_PORTS = {"https": 443, "http": 80, "syslog": 514, "syslog+tls": 6514}
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Target(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    @property
    def is_syslog(self) -> bool:
        return self.scheme.startswith("syslog")

    @property
    def has_tls(self) -> bool:
        return self.scheme in ("https", "syslog+tls")


def parse(url: str) -> Target:
    """Raises `ValueError`."""
    parts = urllib.parse.urlsplit(url)
    scheme = parts.scheme.removesuffix("+tcp")
    if scheme not in _PORTS or not parts.hostname:
        raise ValueError(
            "write https://HOST/PATH, http://HOST/PATH, syslog://HOST:PORT for TCP, or "
            "syslog+tls://HOST:PORT"
        )
    if not (url.isascii() and url.isprintable()) or " " in url or "%" in parts.hostname:
        raise ValueError("escape what is not plain ASCII, and leave out any zone")
    if parts.username is not None:
        raise ValueError("leave out the user; a webhook is signed instead")
    parts.hostname.encode("idna")
    path = urllib.parse.urlunsplit(("", "", parts.path or "/", parts.query, ""))
    return Target(scheme, parts.hostname, parts.port or _PORTS[scheme], path)


def meant(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, or else itself."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def may_reach(
    address: Address, allowed: Collection[Network], own: Collection[Network]
) -> bool:
    """``allowed`` are the operator's. Only one within the cloud's own opens that."""
    address = meant(address)
    if address.is_multicast or address.is_unspecified:
        return False
    lengths = [network.prefixlen for network in allowed if address in network]
    inner = [network.prefixlen for network in own if address in network]
    if not allowed:
        return address.is_global and not inner
    return bool(lengths) and max(lengths) >= max(inner, default=0)
