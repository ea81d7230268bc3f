"""One set of rules, indexed, with the ledger that it needs."""

import ipaddress
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flowtap.model.rules import (
    ConnectionRule,
    Direction,
    Mode,
    Network,
    Protocol,
    RequestRule,
    Rules,
    Scope,
    Selector,
)
from flowtap.monitor.gate.judge import patterns
from flowtap.monitor.gate.judge.flows import TCP, TRANSPORTS, UDP, Flow
from flowtap.monitor.gate.judge.ledger import Claim, Ledger, Served
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import Finding, Violation
from flowtap.monitor.gate.protocols.requests import (
    Missing,
    NeedsBody,
    Operation,
    Request,
)

_SECONDS_PER_RULE = 1e-6
_CACHED_SCOPES = 256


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

    def names(self, text: str) -> tuple[str, ...]:
        address = ipaddress.ip_address(text)
        return tuple(
            name
            for (bits, host_bits), table in self._tables
            if bits == address.max_prefixlen
            for name in table.get(int(address) >> host_bits, ())
        )


class _Entry(NamedTuple):
    rule: RequestRule
    matches: patterns.Matcher
    matches_loosely: patterns.Matcher


class _Binding(NamedTuple):
    """The integrity rules that hold together. Equal when rules are loaded again."""

    kind: str
    serving: str
    pairs: tuple[tuple[Selector, Selector], ...]
    graced: bool

    def __hash__(self) -> int:
        return hash((self.kind, self.serving))


@dataclass(frozen=True, slots=True)
class View:
    """What the rules say of the connections with one peer and port."""

    speaks: frozenset[Protocol]
    requests: tuple[_Entry, ...]
    deliveries: tuple[_Entry, ...]
    # Those of the requests that are of a kind with integrity rules.
    bound: tuple[_Entry, ...]


def _covers(scope: Scope, peers: frozenset[str], port: int) -> bool:
    return (scope.port is None or port in scope.port) and (
        scope.peer is None or scope.peer in peers
    )


class Guard:
    def __init__(self, rules: Rules, ledger: Ledger, meter: Meter) -> None:
        self.rules = rules
        self.ledger = ledger
        self.enforces = rules.mode is Mode.ENFORCE
        self.peers = _Addresses(rules.services.items()).names
        self._meter = meter
        self._resolvers = _Addresses([("", rules.resolvers)])
        self._connections: dict[tuple[Direction, str | None], list[ConnectionRule]] = {}
        for rule in rules.connections:
            self._connections.setdefault((rule.direction, rule.peer), []).append(rule)
        self._entries = [
            _Entry(
                rule,
                patterns.matcher(rule.protocol, rule.target),
                patterns.matcher(
                    rule.protocol, patterns.loosened(rule.protocol, rule.target)
                ),
            )
            for rule in rules.requests
        ]
        self._views: dict[tuple[Direction, frozenset[str], int], View] = {}
        self._needed: dict[str, list[_Binding]] = {}
        self._given: dict[str, list[_Binding]] = {}
        for binding in _bindings(rules):
            self._needed.setdefault(binding.kind, []).append(binding)
            self._given.setdefault(binding.serving, []).append(binding)
        self._served = {*self._given, *(r.serving for r in rules.requests if r.serving)}

    def connects(self, flow: Flow) -> bool:
        transport = TRANSPORTS.get(flow.protocol)
        for peer in (None, *self.peers(flow.peer_ip)):
            for rule in self._connections.get((flow.direction, peer), ()):
                if rule.protocol in (None, transport) and (
                    rule.port is None or flow.dst_port in rule.port
                ):
                    return True
        return (
            (flow.direction, flow.dst_port) == (Direction.OUT, 53)
            and flow.protocol in (TCP, UDP)
            and bool(self._resolvers.names(flow.dst_ip))
        )

    def view(self, flow: Flow) -> View | None:
        """None if no protocol is declared for the flow."""
        if flow.protocol != TCP or not self.rules.speaks:
            return None
        direction, peers, port = key = (
            flow.direction,
            frozenset(self.peers(flow.peer_ip)),
            flow.dst_port,
        )
        if key in self._views:
            return self._views[key]
        speaks = frozenset(
            one.protocol
            for one in self.rules.speaks
            if one.direction is direction and _covers(one, peers, port)
        )
        if not speaks:
            return None
        requests, deliveries, bound = [], [], []
        for entry in self._entries:
            rule = entry.rule
            if rule.protocol not in speaks or not _covers(rule, peers, port):
                continue
            if rule.action == "deliver":
                deliveries.append(entry)
            elif rule.direction is direction:
                requests.append(entry)
                if direction is Direction.OUT and rule.kind in self._needed:
                    bound.append(entry)
        if len(self._views) >= _CACHED_SCOPES:
            self._views.clear()
        view = View(speaks, tuple(requests), tuple(deliveries), tuple(bound))
        self._views[key] = view
        return view

    def allows(self, view: View, request: Request) -> Finding | None:
        for operation in request.operations:
            awaited = []
            for rule in self._matching(view.requests, operation):
                if (
                    rule.serving is None
                    or request.tentative
                    or self.ledger.is_serving(
                        rule.serving, rule.protocol is Protocol.AMQP
                    )
                ):
                    break
                awaited.append(rule.serving)
            else:
                what = f"{operation.action} {operation.target}"
                if awaited:
                    kinds = " or ".join(dict.fromkeys(awaited))
                    text = f"{what} is allowed only while serving {kinds}"
                    return Finding(Violation.REQUEST, text)
                return Finding(Violation.REQUEST, f"no rule allows {what}")
        return None

    def justifies(self, view: View, request: Request) -> Finding | None:
        """Spend the tokens that a request needs. It may be asked again."""
        if request.tentative or not view.bound:
            return None
        for operation in request.operations:
            try:
                problem = self._justify(view, request, operation)
            except NeedsBody:
                continue
            if problem:
                what = f"{operation.action} {operation.target}"
                return Finding(Violation.INTEGRITY, f"{what} {problem}")
        return None

    def serve(
        self, view: View, operation: Operation, served: Served, redelivered: bool
    ) -> None:
        """Enter an incoming request, with as many of its values as it has yet."""
        if not self._served:
            return
        entries = view.deliveries if operation.action == "deliver" else view.requests
        targets: dict[str, str] = {}
        for rule in self._matching(entries, operation):
            if rule.kind and rule.kind in self._served:
                targets.setdefault(rule.kind, rule.target)
        self.ledger.admit(served, targets, ())
        claims = []
        for kind, target in targets.items():
            for binding in self._given.get(kind, ()):
                try:
                    values = [operation.value(s, target) for _, s in binding.pairs]
                except (Missing, NeedsBody):
                    continue
                claims.append(Claim.of(binding, values, binding.graced))
        self.ledger.admit(served, (), claims, redelivered)

    def _matching(
        self, entries: Sequence[_Entry], operation: Operation, loosely: bool = False
    ) -> Iterator[RequestRule]:
        self._meter.work(max(len(entries), 4) * _SECONDS_PER_RULE)
        actions, target = ("*", operation.action), operation.target
        if loosely:
            target = patterns.loosened(entries[0].rule.protocol, target)
        for rule, matches, matches_loosely in entries:
            if rule.action in actions and (
                matches_loosely(target) if loosely else matches(target)
            ):
                yield rule

    def _justify(
        self, view: View, request: Request, operation: Operation
    ) -> str | None:
        # Loosely, or a wide rule beside the kind would let /BILL/ pass unchecked.
        targets: dict[str, str] = {}
        for rule in self._matching(view.bound, operation, loosely=True):
            targets.setdefault(rule.kind or "", rule.target)
        if not targets:
            return None
        if request.is_repeated:
            return "cannot be justified: it is run in bulk"
        options: dict[str, list[Claim]] = {}
        lacking: dict[str, Missing] = {}
        for kind, target in targets.items():
            for binding in self._needed[kind]:
                try:
                    values = [operation.value(s, target) for s, _ in binding.pairs]
                except Missing as missing:
                    lacking[binding.serving] = missing
                else:
                    claim = Claim.of(binding, values, binding.graced)
                    options.setdefault(binding.serving, []).append(claim)
        viable = [claims for kind, claims in options.items() if kind not in lacking]
        if not viable:
            return f"cannot be justified: {next(iter(lacking.values()))}"
        if all(len(claims) == 1 for claims in viable):
            # The claim with most values first: it is the least use to others.
            either = sorted((c[0] for c in viable), key=lambda c: -len(c.types))
            if self._spend(request, operation, tuple(either)):
                return None
        elif any(
            all(self._spend(request, operation, (c,)) for c in claims)
            for claims in viable
        ):
            return None
        values_named = ", ".join(
            dict.fromkeys(
                str(selector)
                for kind in targets
                for binding in self._needed[kind]
                for selector, _ in binding.pairs
            )
        )
        return (
            f"is not justified: no {' or '.join(options)} is being served that "
            + (f"has its {values_named} and " if values_named else "")
            + "has not justified one already"
        )

    def _spend(
        self, request: Request, operation: Operation, claims: tuple[Claim, ...]
    ) -> bool:
        mark = (self.ledger, claims, operation.part)
        if mark not in request.justified and not self.ledger.spend(claims):
            return False
        request.justified.add(mark)
        return True


def _bindings(rules: Rules) -> Iterator[_Binding]:
    pairs: dict[tuple[str, str], set[tuple[Selector, Selector]]] = {}
    for rule in rules.integrity:
        together = pairs.setdefault((rule.kind, rule.serving), set())
        if rule.value and rule.equals:
            together.add((rule.value, rule.equals))
    graced = {
        rule.kind
        for rule in rules.requests
        if rule.direction is Direction.OUT and rule.protocol is Protocol.AMQP
    }
    for (kind, serving), together in pairs.items():
        yield _Binding(kind, serving, tuple(sorted(together, key=str)), kind in graced)
