"""One set of rules, indexed by the connections and targets that they are about."""

import ipaddress
from collections.abc import Iterable, Sequence
from typing import Final

from flowtap.model.rules import (
    ConnectionRule,
    Direction,
    Network,
    Protocol,
    Quirk,
    RequestRule,
    Rules,
    Scope,
    patterns,
)
from flowtap.monitor.gate.judge.flows import TCP, TRANSPORTS, UDP, FiveTuple
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.requests import Operation

_SECONDS_PER_STEP: Final = 1e-7
_KNOWN_ADDRESSES: Final = 256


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


class _Covering:
    def __init__(self, scope: Scope) -> None:
        self._peer = scope.peer
        self._first = 0 if scope.port is None else scope.port.start
        self._stop = 1 << 16 if scope.port is None else scope.port.stop

    def covers(self, peers: dict[str, None], port: int) -> bool:
        return self._first <= port < self._stop and (
            self._peer is None or self._peer in peers
        )


class Entry(_Covering):
    """A request rule. A compiled class is several times quicker to read."""

    def __init__(self, rule: RequestRule) -> None:
        super().__init__(rule)
        self.target = rule.target
        self.kind = rule.kind
        self.serving = rule.serving
        self.accepts = rule.accepts
        self.graced = rule.protocol is Protocol.AMQP
        self._action = rule.action

    def is_for(self, action: str) -> bool:
        # A rule for every verb on some tables says nothing of variables.
        return self._action == action or (
            self._action == "*" and (action != "set" or self.target == "*")
        )

    def lacks(self, operation: Operation) -> Quirk | None:
        for quirk in operation.quirks:
            if quirk not in self.accepts:
                return quirk
        return None


class _Requests:
    """The request rules of one protocol and direction."""

    def __init__(self, protocol: Protocol) -> None:
        self.allowed: patterns.Index[Entry] = patterns.index(protocol)
        self.delivered: patterns.Index[Entry] = patterns.index(protocol)
        # Those of a kind with integrity rules, by their loosened targets.
        self.bound: patterns.Index[Entry] | None = None


class View:
    """What the rules say of the connections with one peer and port."""

    def __init__(
        self,
        speaks: list[Protocol],
        requests: _Requests,
        peers: dict[str, None],
        port: int,
        meter: Meter,
    ) -> None:
        # With more than one, the rules disagree.
        self.speaks = speaks
        self.has_bound = requests.bound is not None
        self._requests = requests
        self._peers = peers
        self._port = port
        self._meter = meter

    def matching(self, operation: Operation) -> list[Entry]:
        """Whatever quirks they accept."""
        action, requests = operation.action, self._requests
        index = requests.delivered if action == "deliver" else requests.allowed
        return self._find(index, action, operation.target, operation)

    def bound(self, operation: Operation) -> dict[str, str]:
        """The kinds that some server could take it for, each with a pattern.

        Loosely, or a wide rule beside the kind would let /BILL/ pass unchecked.
        """
        index = self._requests.bound
        patterns_by_kind: dict[str, str] = {}
        if index is None:
            return patterns_by_kind
        action: str | None = operation.action
        if operation.quirks and Quirk.METHOD_OVERRIDE in operation.quirks:
            action = None
        target = index.loosened(operation.target)
        for entry in self._find(index, action, target, operation):
            patterns_by_kind.setdefault(entry.kind or "", entry.target)
        for reading in operation.readings():
            for entry in self._find(index, action, index.loosened(reading), operation):
                patterns_by_kind.setdefault(entry.kind or "", "")
        return patterns_by_kind

    def _find(
        self,
        index: patterns.Index[Entry],
        action: str | None,
        target: str,
        operation: Operation,
    ) -> list[Entry]:
        quirks = operation.quirks
        found = index.find(target, len(quirks) > 0 and Quirk.SEMICOLON in quirks)
        self._meter.work((index.steps + len(found)) * _SECONDS_PER_STEP)
        return [
            entry
            for entry in found
            if (action is None or entry.is_for(action))
            and entry.covers(self._peers, self._port)
        ]


class Scopes:
    def __init__(self, rules: Rules, meter: Meter) -> None:
        self._meter = meter
        self._services = _Addresses(rules.services.items())
        self._resolvers = _Addresses([("", rules.resolvers)])
        self._connections: dict[tuple[Direction, str | None], list[ConnectionRule]] = {}
        for rule in rules.connections:
            self._connections.setdefault((rule.direction, rule.peer), []).append(rule)
        self._speaks = {
            direction: [
                (_Covering(one), one.protocol)
                for one in rules.speaks
                if one.direction is direction
            ]
            for direction in Direction
        }
        self._requests = {
            (protocol, direction): _Requests(protocol)
            for protocol in {one.protocol for one in rules.speaks}
            for direction in Direction
        }
        bound = {rule.kind for rule in rules.integrity}
        for request in rules.requests:
            self._add(request, request.kind in bound)

    def _add(self, rule: RequestRule, is_bound: bool) -> None:
        entry = Entry(rule)
        for direction in Direction:
            requests = self._requests.get((rule.protocol, direction))
            if requests is None:
                continue
            if rule.action == "deliver":
                requests.delivered.add(rule.target, entry)
            elif rule.direction is direction:
                requests.allowed.add(rule.target, entry)
                if is_bound and direction is Direction.OUT:
                    index = requests.bound or patterns.index(rule.protocol)
                    index.add(index.loosened(rule.target), entry)
                    requests.bound = index

    def peer(self, address: str) -> str | None:
        """The narrowest service that has it."""
        return next(iter(self._services.names(address)), None)

    def connects(self, flow: FiveTuple) -> bool:
        transport = TRANSPORTS.get(flow.protocol)
        for peer in (None, *self._services.names(flow.peer_ip)):
            for rule in self._connections.get((flow.direction, peer), []):
                if rule.protocol in (None, transport) and (
                    rule.port is None or flow.dst_port in rule.port
                ):
                    return True
        return (
            (flow.direction, flow.dst_port) == (Direction.OUT, 53)
            and flow.protocol in (TCP, UDP)
            and bool(self._resolvers.names(flow.dst_ip))
        )

    def view(self, flow: FiveTuple) -> View | None:
        """None if no protocol is declared for the flow."""
        if flow.protocol != TCP:
            return None
        peers, port = self._services.names(flow.peer_ip), flow.dst_port
        speaks: list[Protocol] = []
        for scope, protocol in self._speaks[flow.direction]:
            if scope.covers(peers, port) and protocol not in speaks:
                speaks.append(protocol)
        if not speaks:
            return None
        speaks.sort()
        requests = self._requests[speaks[0], flow.direction]
        return View(speaks, requests, peers, port, self._meter)
