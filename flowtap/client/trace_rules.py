"""Say what a port's connection rules make of one packet."""

import ipaddress
from dataclasses import dataclass
from typing import NamedTuple

from flowtap.model import rules as model
from flowtap.model.alert import printable
from flowtap.model.contract import Direction
from flowtap.model.matching.packet import Packet
from flowtap.model.rules.connections import (
    ANY_DHCP_PORT,
    ICMP_ERRORS,
    IGMP,
    TCP,
    TRANSPORTS,
    UDP,
    Connections,
)

_ARP = 0x0806
_ECHO_REQUESTS = {("icmpv4_type", 8), ("icmpv6_type", 128)}


@dataclass(frozen=True)
class Ruling:
    allowed: bool | None
    """None where the packet alone does not tell."""
    enforced: bool
    words: str
    is_read: bool | None = False
    """Whether the packet is of a connection whose requests are judged."""


class _Connection(NamedTuple):
    """One that the packet may belong to. None is what the packet does not give."""

    way: model.Direction
    protocol: int
    peer: str | None
    port: int | None


def judge(
    document: object, packet: Packet, direction: Direction, in_switch: bool = False
) -> Ruling:
    try:
        rules = model.parse(document)
    except model.RulesError as error:
        return Ruling(None, True, f"This client is too old for its rules: {error}.")
    connections = Connections(rules)
    allowed, words = _decide(connections, packet, direction)
    if in_switch and packet.fields.get("eth_type") == _ARP:
        words = "let ARP pass between the port and its peers"
        names_addresses = packet.fields.keys() & {"arp_spa", "arp_tpa"}
        allowed = None if names_addresses else True
    enforced = rules.mode is model.Mode.ENFORCE
    subject = f"The rules of service '{printable(rules.service)}'"
    subject += "" if enforced else ", in audit mode,"
    is_read = _is_read(connections, packet, direction) if rules.speaks else False
    return Ruling(allowed, enforced, f"{subject} {words}.", is_read)


def _is_read(rules: Connections, packet: Packet, direction: Direction) -> bool | None:
    if packet.fields.get("eth_type") == _ARP:
        return False
    if (protocol := packet.fields.get("ip_proto")) != TCP:
        return None if protocol is None else False
    opened, answered = _connections(packet, direction)
    if _requests(rules, opened) or _requests(rules, answered):
        return True
    is_named = any(rules.may_allow(*each) is None for each in (opened, answered))
    return None if is_named or None in (opened.peer, opened.port) else False


def _decide(
    rules: Connections, packet: Packet, direction: Direction
) -> tuple[bool | None, str]:
    fields = packet.fields
    if fields.get("eth_type") == _ARP:
        return True, "let ARP pass"
    if fields.get("ip_proto") in (None, IGMP) or fields["ip_frag"]:
        return None, "judge it by more than the packet gives"
    opened, answered = _connections(packet, direction)
    if opened.protocol == UDP and opened.port in ANY_DHCP_PORT:
        return None, "let it pass if it is DHCP"
    found = rules.may_allow(*opened)
    if found:
        return True, "allow the connection" + _requests(rules, opened)
    if opened.protocol in ICMP_ERRORS and not _ECHO_REQUESTS & fields.items():
        return None, "let it pass only as a reply, an error or neighbour discovery"
    if answered.port is not None and rules.may_allow(*answered) is not False:
        return None, "let it pass only as a reply on a connection that they allow"
    if found is None and None not in opened:
        return None, "allow it if the port was told the address for a peer's name"
    if found is None:
        return None, "decide by the peer's address and the server's port; give both"
    return False, "do not allow the connection"


def _connections(packet: Packet, way: Direction) -> tuple[_Connection, _Connection]:
    """The one that the packet would open, and the one that it would answer."""
    fields = packet.fields
    protocol = fields["ip_proto"]
    transport = TRANSPORTS.get(protocol)
    far, directions = "dst", (model.Direction.OUT, model.Direction.IN)
    if way == Direction.INGRESS:
        far, directions = "src", directions[::-1]
    peer = None
    if f"ipv4_{far}" in fields:
        peer = str(ipaddress.IPv4Address(fields[f"ipv4_{far}"]))
    elif f"ipv6_{far}" in fields:
        peer = str(ipaddress.IPv6Address(fields[f"ipv6_{far}"]))
    return (
        _Connection(directions[0], protocol, peer, fields.get(f"{transport}_dst")),
        _Connection(directions[1], protocol, peer, fields.get(f"{transport}_src")),
    )


def _requests(rules: Connections, connection: _Connection) -> str:
    way, protocol, peer, port = connection
    spoken = rules.speaks(way, rules.services(peer) if peer else {}, port or 0)
    if protocol == TCP and spoken:
        return f", and judge each {spoken[0]} request on it"
    return ""
