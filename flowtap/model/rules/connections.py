"""What a port's connection rules allow, and the traffic that needs no rule."""

import ipaddress
from collections.abc import Iterable, Sequence
from typing import Final

from flowtap.model.rules.names import Names
from flowtap.model.rules.types import (
    ConnectionRule,
    Direction,
    Network,
    Protocol,
    Rules,
    Scope,
    Transport,
)

ICMP: Final = 1
IGMP: Final = 2
TCP: Final = 6
UDP: Final = 17
ICMPV6: Final = 58
SCTP: Final = 132
TRANSPORTS: Final = {
    ICMP: Transport.ICMP,
    ICMPV6: Transport.ICMP,
    TCP: Transport.TCP,
    UDP: Transport.UDP,
    SCTP: Transport.SCTP,
}
ICMP_ERRORS: Final = {ICMP: (3, 11, 12), ICMPV6: (1, 2, 3, 4)}
# Multicast listeners, and neighbour discovery without its redirect.
ICMPV6_FROM_ROUTERS: Final = (130, 134)
ICMPV6_FROM_HOSTS: Final = (131, 132, 133, 143)
ICMPV6_HOUSEKEEPING: Final = (*ICMPV6_FROM_ROUTERS, *ICMPV6_FROM_HOSTS, 135, 136)
# The client's port and the server's, for IPv4 and IPv6.
DHCP_PORTS: Final = {4: (68, 67), 6: (546, 547)}
# For a log or a trace, which may give only one of the two ports.
ANY_DHCP_PORT: Final = DHCP_PORTS[4] + DHCP_PORTS[6]

DNS: Final = 53
_KNOWN_ADDRESSES: Final = 256


class FiveTuple:
    """As its first packet has it: the source is the client.

    ``direction`` is ``OUT`` if the protected port is the client. For ICMP,
    ``src_port`` is the type and ``dst_port`` the code. Other protocols without
    ports have zeros.
    """

    def __init__(
        self,
        direction: Direction,
        protocol: int,
        src_ip: str,
        src_port: int,
        dst_ip: str,
        dst_port: int,
    ) -> None:
        self.direction, self.protocol = direction, protocol
        self.src_ip, self.src_port = src_ip, src_port
        self.dst_ip, self.dst_port = dst_ip, dst_port
        self.peer_ip = dst_ip if direction is Direction.OUT else src_ip
        #: The DNS names that led to the peer when the connection began.
        self.names: tuple[str, ...] = ()

    @property
    def transport(self) -> str:
        return str(TRANSPORTS.get(self.protocol, self.protocol))

    @property
    def has_ports(self) -> bool:
        return self.protocol in (TCP, UDP, SCTP)

    def reversed(self) -> "FiveTuple":
        other = Direction.IN if self.direction is Direction.OUT else Direction.OUT
        back = FiveTuple(
            other, self.protocol, self.dst_ip, self.dst_port, self.src_ip, self.src_port
        )
        back.names = self.names
        return back


def is_housekeeping(flow: FiveTuple) -> bool:
    """Whether a packet is DHCP, neighbour discovery or group membership.

    Ask for each packet, and keep no flow for it: it allows no reply.
    """
    version = 6 if ":" in flow.src_ip else 4
    if flow.protocol == UDP:
        client, server = DHCP_PORTS[version]
        if flow.direction is Direction.OUT:
            return (flow.src_port, flow.dst_port) == (client, server)
        return (flow.src_port, flow.dst_port) == (server, client)
    if version == 6:
        return flow.protocol == ICMPV6 and flow.src_port in ICMPV6_HOUSEKEEPING
    return flow.protocol == IGMP and 224 <= int(flow.dst_ip.partition(".")[0]) < 240


def is_icmp_error(protocol: int, icmp_type: int) -> bool:
    return icmp_type in ICMP_ERRORS.get(protocol, ())


class _Addresses:
    """Finds the names that have an address, the narrowest first."""

    def __init__(self, named: Iterable[tuple[str, Sequence[Network]]]) -> None:
        # By the length of an address, and of a network's host part.
        tables: dict[tuple[int, int], dict[int, list[str]]] = {}
        for name, networks in sorted(named, key=lambda pair: pair[0]):
            for network in networks:
                host_bits = network.max_prefixlen - network.prefixlen
                table = tables.setdefault((network.max_prefixlen, host_bits), {})
                prefix = int(network.network_address) >> host_bits
                table.setdefault(prefix, []).append(name)
        self._tables = sorted(tables.items())
        self._known: dict[str, dict[str, None]] = {}

    def names(self, text: str) -> dict[str, None]:
        names = self._known.get(text)
        if names is None:
            address = ipaddress.ip_address(text)
            names = {
                name: None
                for (bits, host_bits), table in self._tables
                if bits == address.max_prefixlen
                for name in table.get(int(address) >> host_bits, [])
            }
            if len(self._known) >= _KNOWN_ADDRESSES:
                self._known.clear()
            self._known[text] = names
        return names


class Covering:
    """A scope, in a form that is quick to read when compiled."""

    def __init__(self, scope: Scope) -> None:
        self._peer = scope.peer
        self._first = 0 if scope.port is None else scope.port.start
        self._stop = 1 << 16 if scope.port is None else scope.port.stop

    def covers(self, peers: dict[str, None], port: int) -> bool:
        return self._first <= port < self._stop and (
            self._peer is None or self._peer in peers
        )


class Connections:
    """The connection rules of one port."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._services = _Addresses(rules.services.items())
        self._resolvers = _Addresses([("", rules.resolvers)])
        self.names = Names(rules)
        self._by_peer: dict[tuple[Direction, str | None], list[ConnectionRule]] = {}
        for rule in rules.connections:
            self._by_peer.setdefault((rule.direction, rule.peer), []).append(rule)
        self._speaks = [(s.direction, Covering(s), s.protocol) for s in rules.speaks]
        self._keyed = [(s, Covering(s)) for s in rules.speaks if s.keys]

    def services(self, address: str) -> dict[str, None]:
        """Those that have the address, the narrowest first."""
        return self._services.names(address)

    def peers(self, flow: FiveTuple) -> dict[str, None]:
        """The services of its other end, those that it has by a name first."""
        listed = self.services(flow.peer_ip)
        if not flow.names or flow.direction is Direction.IN:
            return listed
        named = {s: None for name in flow.names for s in self.names.services(name)}
        return named | listed

    def is_lookup(self, flow: FiveTuple) -> bool:
        is_dns = _is_lookup(flow.direction, flow.protocol, flow.dst_port)
        return is_dns and bool(self._resolvers.names(flow.dst_ip))

    def allows(self, flow: FiveTuple) -> bool:
        way, protocol, port = flow.direction, flow.protocol, flow.dst_port
        return self._lists(way, protocol, self.peers(flow), port) or self.is_lookup(
            flow
        )

    def may_allow(
        self, way: Direction, protocol: int, peer: str | None, port: int | None
    ) -> bool | None:
        """None if that depends on the peer or the port which is not given."""
        rules = self._rules
        ports = {port or 0}
        if port is None:
            ports |= {DNS, *(r.port.start for r in rules.connections if r.port)}
        peers: list[tuple[dict[str, None], bool]] = (
            [(self.services(peer), bool(self._resolvers.names(peer)))]
            if peer
            else [({}, False), (dict.fromkeys(rules.services), bool(rules.resolvers))]
        )
        if way is Direction.OUT and rules.names:
            # Any address may have been told for a name.
            named = dict.fromkeys(rules.names)
            peers += [(names | named, resolves) for names, resolves in peers]
        answers = {
            self._lists(way, protocol, names, number)
            or (resolves and _is_lookup(way, protocol, number))
            for names, resolves in peers
            for number in ports
        }
        return answers.pop() if len(answers) == 1 else None

    def speaks(
        self, way: Direction, peers: dict[str, None], port: int
    ) -> list[Protocol]:
        """What a TCP connection must carry. With more than one, the rules disagree."""
        found: list[Protocol] = []
        for direction, scope, protocol in self._speaks:
            if direction is way and scope.covers(peers, port) and protocol not in found:
                found.append(protocol)
        found.sort()
        return found

    def keys(self, flow: FiveTuple) -> tuple[str, ...]:
        """Those that the connection's server may have."""
        peers = self.peers(flow)
        found: list[str] = []
        for one, scope in self._keyed:
            if one.direction is flow.direction and scope.covers(peers, flow.dst_port):
                found += list(one.keys)
        return tuple(found)

    def _lists(
        self, way: Direction, protocol: int, peers: dict[str, None], port: int
    ) -> bool:
        transport = TRANSPORTS.get(protocol)
        for peer in (None, *peers):
            for rule in self._by_peer.get((way, peer), []):
                if rule.protocol in (None, transport) and (
                    rule.port is None or port in rule.port
                ):
                    return True
        return False


def _is_lookup(way: Direction, protocol: int, port: int) -> bool:
    return way is Direction.OUT and port == DNS and protocol in (TCP, UDP)
