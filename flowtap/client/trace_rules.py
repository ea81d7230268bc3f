"""Say what a port's connection rules make of one packet."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass

from flowtap.model import rules as model
from flowtap.model.alert import printable
from flowtap.model.contract import Direction
from flowtap.model.matching.packet import Packet

_ARP = 0x0806
_TRANSPORTS = {6: "tcp", 17: "udp", 132: "sctp", 1: "icmp", 58: "icmp"}
_IGMP = 2
_ECHO_REQUESTS = {("icmpv4_type", 8), ("icmpv6_type", 128)}
_DHCP = {67, 68, 546, 547}
_DNS = 53

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class Ruling:
    allowed: bool | None
    """None where the packet alone does not tell."""
    enforced: bool
    words: str


@dataclass(frozen=True)
class _Connection:
    """One that the packet may belong to. None is what the packet does not give."""

    direction: model.Direction
    transport: str | None
    peer: _Address | None
    port: int | None


def judge(document: object, packet: Packet, direction: Direction) -> Ruling:
    try:
        rules = model.parse(document)
    except model.RulesError as error:
        return Ruling(None, True, f"This client is too old for its rules: {error}.")
    allowed, words = _decide(rules, packet, direction)
    enforced = rules.mode is model.Mode.ENFORCE
    subject = f"The rules of service '{printable(rules.service)}'"
    subject += "" if enforced else ", in audit mode,"
    return Ruling(allowed, enforced, f"{subject} {words}.")


def _decide(
    rules: model.Rules, packet: Packet, direction: Direction
) -> tuple[bool | None, str]:
    fields = packet.fields
    if fields.get("eth_type") == _ARP:
        return True, "let ARP pass"
    if fields.get("ip_proto") in (None, _IGMP) or fields["ip_frag"]:
        return None, "judge it by more than the packet gives"
    opened, answered = _connections(packet, direction)
    if opened.transport == "udp" and opened.port in _DHCP:
        return None, "let it pass if it is DHCP"
    found = _allows(rules, opened)
    if found:
        return True, "allow the connection" + _requests(rules, opened)
    if opened.transport == "icmp" and not _ECHO_REQUESTS & fields.items():
        return None, "let it pass only as a reply, an error or neighbour discovery"
    if answered.port is not None and _allows(rules, answered) is not False:
        return None, "let it pass only as a reply on a connection that they allow"
    if found is None:
        return None, "decide by the peer's address and the server's port; give both"
    return False, "do not allow the connection"


def _connections(packet: Packet, way: Direction) -> tuple[_Connection, _Connection]:
    """The one that the packet would open, and the one that it would answer."""
    fields = packet.fields
    transport = _TRANSPORTS.get(fields["ip_proto"])
    far, directions = "dst", (model.Direction.OUT, model.Direction.IN)
    if way == Direction.INGRESS:
        far, directions = "src", directions[::-1]
    peer: _Address | None = None
    if f"ipv4_{far}" in fields:
        peer = ipaddress.IPv4Address(fields[f"ipv4_{far}"])
    elif f"ipv6_{far}" in fields:
        peer = ipaddress.IPv6Address(fields[f"ipv6_{far}"])
    return (
        _Connection(directions[0], transport, peer, fields.get(f"{transport}_dst")),
        _Connection(directions[1], transport, peer, fields.get(f"{transport}_src")),
    )


def _allows(rules: model.Rules, connection: _Connection) -> bool | None:
    answers = {
        _covers(rules, rule, connection)
        for rule in rules.connections
        if rule.protocol in (None, connection.transport)
    }
    if (
        connection.direction is model.Direction.OUT
        and connection.transport in ("tcp", "udp")
        and connection.port == _DNS
        and rules.resolvers
    ):
        answers.add(_within(connection.peer, rules.resolvers))
    return True if True in answers else None if None in answers else False


def _requests(rules: model.Rules, connection: _Connection) -> str:
    for port in rules.speaks:
        if connection.transport == "tcp" and _covers(rules, port, connection):
            return f", and judge each {port.protocol} request on it"
    return ""


def _covers(
    rules: model.Rules, scope: model.Scope, connection: _Connection
) -> bool | None:
    answers: set[bool | None] = {scope.direction is connection.direction}
    if scope.peer is not None:
        answers.add(_within(connection.peer, rules.services[scope.peer]))
    if scope.port is not None:
        answers.add(None if connection.port is None else connection.port in scope.port)
    return False if False in answers else None if None in answers else True


def _within(peer: _Address | None, networks: Iterable[model.Network]) -> bool | None:
    return None if peer is None else any(peer in network for network in networks)
