"""One set of rules, indexed by the connections and targets that they are about."""

from typing import Final

from flowtap.model.rules import (
    GRPC,
    SPECIAL_ACTIONS,
    Direction,
    Protocol,
    Quirk,
    RequestRule,
    Rules,
    patterns,
)
from flowtap.model.rules.connections import TCP, Connections, Covering, FiveTuple
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.requests import Operation

_SECONDS_PER_STEP: Final = 1e-7


class Entry(Covering):
    """A request rule. A compiled class is several times quicker to read."""

    def __init__(self, rule: RequestRule) -> None:
        super().__init__(rule)
        self.target = rule.target
        self.kind = rule.kind
        self.serving = rule.serving
        self.accepts = rule.accepts
        self.graced = rule.protocol is Protocol.AMQP
        schema, _, table = rule.target.rpartition(".")
        # Of PostgreSQL: it tells that a schema exists, and is about all that is there.
        self.names_schema = (
            rule.protocol is Protocol.POSTGRES
            and rule.action != "set"
            and schema not in ("", "*")
        )
        self.is_of_schema = self.names_schema and table == "*"
        self._action = rule.action
        self._special = (
            None if rule.target == "*" else SPECIAL_ACTIONS.get(rule.protocol)
        )

    def is_for(self, action: str) -> bool:
        return self._action == action or (
            self._action == "*" and action != self._special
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
        # PostgreSQL's, whose names may have dots that mean nothing.
        self.variables: patterns.Index[Entry] | None = (
            patterns.names() if protocol is Protocol.POSTGRES else None
        )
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
        if requests.variables is not None and action == "set":
            index = requests.variables
        return self._find(index, action, operation.plain, operation.target, operation)

    def knows(self, table: str, operation: Operation) -> bool:
        """Whether a rule with any verb is about this table and names its schema."""
        for entry in self._find(self._requests.allowed, None, None, table, operation):
            if entry.names_schema:
                return True
        return False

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
        # Many servers of gRPC take its calls in other forms too.
        also = GRPC if action == "POST" else operation.plain
        target = index.loosened(operation.target)
        for entry in self._find(index, action, also, target, operation):
            patterns_by_kind.setdefault(entry.kind or "", entry.target)
        for reading in operation.readings():
            for entry in self._find(
                index, action, also, index.loosened(reading), operation
            ):
                patterns_by_kind.setdefault(entry.kind or "", "")
        return patterns_by_kind

    def _find(
        self,
        index: patterns.Index[Entry],
        action: str | None,
        also: str | None,
        target: str,
        operation: Operation,
    ) -> list[Entry]:
        quirks = operation.quirks
        found = index.find(target, len(quirks) > 0 and Quirk.SEMICOLON in quirks)
        self._meter.work((index.steps + len(found)) * _SECONDS_PER_STEP)
        return [
            entry
            for entry in found
            if (
                action is None
                or entry.is_for(action)
                or (also is not None and entry.is_for(also))
            )
            and entry.covers(self._peers, self._port)
        ]


class Scopes:
    def __init__(self, rules: Rules, meter: Meter) -> None:
        self._meter = meter
        self._connections = Connections(rules)
        self.names = self._connections.names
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
                if requests.variables is not None and entry.is_for("set"):
                    requests.variables.add(rule.target, entry)
                if is_bound and direction is Direction.OUT:
                    index = requests.bound or patterns.index(rule.protocol)
                    index.add(index.loosened(rule.target), entry)
                    requests.bound = index

    def peer(self, flow: FiveTuple) -> str | None:
        """The narrowest service of its other end."""
        return next(iter(self._connections.peers(flow)), None)

    def is_lookup(self, flow: FiveTuple) -> bool:
        return self._connections.is_lookup(flow)

    def connects(self, flow: FiveTuple) -> bool:
        return self._connections.allows(flow)

    def keys(self, flow: FiveTuple) -> tuple[str, ...]:
        return self._connections.keys(flow)

    def view(self, flow: FiveTuple) -> View | None:
        """None if no protocol is declared for the flow."""
        if flow.protocol != TCP:
            return None
        peers, port = self._connections.peers(flow), flow.dst_port
        speaks = self._connections.speaks(flow.direction, peers, port)
        if not speaks:
            return None
        requests = self._requests[speaks[0], flow.direction]
        return View(speaks, requests, peers, port, self._meter)
