"""Check that the parts of rules, each well formed, make sense together."""

import dataclasses
import re

from flowtap.model import limits
from flowtap.model.rules import names, redis
from flowtap.model.rules.faults import fail, quoted
from flowtap.model.rules.types import (
    AMQP_OPERATIONS,
    CONNECT,
    GRPC,
    SQL,
    SQL_VERBS,
    WEBSOCKET,
    Direction,
    IntegrityRule,
    Protocol,
    Quirk,
    RequestRule,
    Rules,
    Scope,
    Selector,
    Speaks,
    Transport,
    ValueSource,
)

SOURCES: dict[Protocol, tuple[ValueSource, ...]] = {
    Protocol.HTTP: (
        ValueSource.JSON,
        ValueSource.FORM,
        ValueSource.QUERY,
        ValueSource.HEADER,
        ValueSource.PATH,
        ValueSource.GRPC,
    ),
    **dict.fromkeys(SQL, (ValueSource.SQL, ValueSource.SET)),
    Protocol.AMQP: (ValueSource.JSON, ValueSource.HEADER, ValueSource.AMQP),
    Protocol.REDIS: (ValueSource.KEY,),
    Protocol.TLS: (),
}
# What a path's pattern may hold only if its rule accepts that form.
_SPELT = {"%2F": Quirk.ENCODED_SLASH, "//": Quirk.EMPTY_SEGMENT}


def check(rules: Rules, *, knows_peers: bool) -> None:
    """Raises ``RulesError``. Rules that use an address book do not know their peers."""
    if knows_peers:
        _check_peers(rules)
    _check_ports(rules)
    _check_speaks(rules)
    kinds = _kinds(rules)
    for index, rule in enumerate(rules.requests):
        _check_request(rule, kinds, f"rules.requests[{index}]")
    for index, binding in enumerate(rules.integrity):
        _check_integrity(binding, kinds, f"rules.integrity[{index}]")


def check_host(text: str, where: str) -> None:
    if not re.fullmatch(names.PATTERN, text):
        fail(where, "must be a host's name, in lower case and ASCII")


def _check_peers(rules: Rules) -> None:
    for key in ("connections", "speaks", "requests"):
        scopes: tuple[Scope, ...] = getattr(rules, key)
        for index, scope in enumerate(scopes):
            is_known = scope.peer in rules.services or scope.peer in rules.names
            if scope.peer is not None and not is_known:
                where = f"rules.{key}[{index}].peer"
                fail(where, f"is {quoted(scope.peer)}, which is not in services")


def _check_ports(rules: Rules) -> None:
    for index, rule in enumerate(rules.connections):
        if rule.port and rule.protocol in (None, Transport.ICMP):
            fail(f"rules.connections[{index}].port", "needs tcp, udp or sctp")


def _check_speaks(rules: Rules) -> None:
    ports = {(each.direction, each.port, each.protocol) for each in rules.speaks}
    if len(ports) > limits.RULES_SPEAKS:
        fail("rules.speaks", f"has more than {limits.RULES_SPEAKS} different ports")
    # By peer, since a server may have a thousand. None is any.
    earlier: dict[str | None, set[Speaks]] = {None: set()}
    alike: set[Speaks] = set()
    for index, one in enumerate(rules.speaks):
        rivals = earlier[None] | earlier.setdefault(one.peer, set())
        for other in rivals if one.peer else alike:
            if one.protocol is not other.protocol and _overlap(one, other):
                fail(
                    f"rules.speaks[{index}]",
                    f"says {one.protocol} of a port that speaks {other.protocol}",
                )
        earlier[one.peer].add(one)
        alike.add(dataclasses.replace(one, peer=None))
    # Such a rule would look like a restriction, and restrict nothing.
    for index, rule in enumerate(rules.requests):
        if rule.action != "deliver" and not any(
            port.protocol is rule.protocol and _overlap(port, rule) for port in alike
        ):
            fail(
                f"rules.requests[{index}]",
                f"is for {rule.protocol}, which no such port speaks; add it to speaks",
            )


def _overlap(one: Scope, other: Scope) -> bool:
    if one.direction is not other.direction:
        return False
    if one.port is None or other.port is None:
        return True
    return one.port.start < other.port.stop and other.port.start < one.port.stop


Kinds = dict[tuple[Direction, str], list[RequestRule]]


def _kinds(rules: Rules) -> Kinds:
    kinds: Kinds = {}
    for rule in rules.requests:
        if rule.kind:
            kinds.setdefault((rule.direction, rule.kind), []).append(rule)
    return kinds


def _check_request(rule: RequestRule, kinds: Kinds, where: str) -> None:
    action = quoted(rule.action)
    if rule.protocol is Protocol.HTTP:
        if not re.fullmatch(rf"\*|[A-Z][A-Z_-]*|{GRPC}|{WEBSOCKET}", rule.action):
            fail(f"{where}.action", f"is {action}; use * or a method in capitals")
        _check_path(rule.target, rule.accepts, f"{where}.target")
    elif rule.accepts:
        fail(f"{where}.accepts", "is only for http")
    elif rule.protocol is Protocol.TLS:
        if rule.action != CONNECT:
            fail(f"{where}.action", f"is {action}; use {CONNECT}")
        check_host(rule.target, f"{where}.target")
    elif rule.protocol is Protocol.REDIS:
        _check_command(rule.action, rule.target, where)
    else:
        known = SQL_VERBS if rule.protocol in SQL else AMQP_OPERATIONS
        if rule.action not in ("*", *known):
            fail(f"{where}.action", f"is {action}; use * or {', '.join(known)}")
    variable = r"[a-z0-9_*]+" if rule.protocol is Protocol.MYSQL else r"[a-z0-9_*.]+"
    is_variable = rule.protocol in SQL and rule.action == "set"
    if is_variable and not re.fullmatch(variable, rule.target):
        fail(f"{where}.target", "must be a session variable's name, in lower case")
    if (
        rule.protocol in SQL
        and not is_variable
        and not re.fullmatch(r"([^.]+\.)?[^.]+", rule.target)
    ):
        fail(f"{where}.target", "must be TABLE or DATABASE.TABLE")
    if rule.action == "deliver" and (rule.direction is Direction.OUT or not rule.kind):
        fail(where, "names delivered messages, so it needs direction in and a kind")
    if rule.serving:
        if rule.direction is Direction.IN:
            fail(f"{where}.serving", "is only for outgoing requests")
        _served(rule.serving, kinds, f"{where}.serving")


def _check_command(name: str, target: str, where: str) -> None:
    shown = quoted(name)
    if not re.fullmatch(r"\*|[a-z][a-z0-9_.-]*(\|[a-z][a-z0-9_.-]*)?", name):
        fail(f"{where}.action", f"is {shown}; use * or a command in lower case")
    if name in redis.ALIASES or name == "deliver":
        fail(f"{where}.action", f"is {shown}; use {redis.ALIASES.get(name, '*')}")
    if name in redis.CONTAINERS - {redis.SCRIPT, *redis.FREE}:
        fail(f"{where}.action", f"is {shown}; add a subcommand, as in config|get")
    if target != redis.ANY and name not in ("*", redis.SCRIPT, *redis.KEYS):
        fail(f"{where}.target", f"must be *, since {shown} has no known keys")


def _check_path(pattern: str, accepts: frozenset[Quirk], where: str) -> None:
    shown = quoted(pattern)
    if not pattern.startswith("/"):
        fail(where, f"is {shown}; a path starts with /")
    for found in re.findall(r"(?=(%2F|[?#%;\\]|//|/\.\.?(?=/|$)))", pattern):
        if _SPELT.get(found) not in accepts:
            fail(where, f"is {shown}; write the decoded path alone, without {found!r}")
    segments = pattern.removesuffix("/**").split("/")
    for segment in segments:
        if not re.fullmatch(r"\*|\{\w+\}|[^*{}]*", segment):
            fail(
                where,
                f"is {shown}; * and {{name}} stand for a whole segment, "
                "and ** comes last",
            )
        if segment.startswith("{") and segments.count(segment) > 1:
            fail(where, f"is {shown}, which has {segment} twice")


def _served(kind: str, kinds: Kinds, where: str) -> list[RequestRule]:
    named = kinds.get((Direction.IN, kind))
    if not named:
        fail(where, f"is {quoted(kind)}, but no incoming request has that kind")
    if any(r.protocol is not Protocol.HTTP and r.action != "deliver" for r in named):
        fail(where, f"is {quoted(kind)}; only HTTP requests and deliveries are served")
    return named


def _check_integrity(rule: IntegrityRule, kinds: Kinds, where: str) -> None:
    outgoing = kinds.get((Direction.OUT, rule.kind))
    if not outgoing:
        kind = quoted(rule.kind)
        fail(f"{where}.kind", f"is {kind}, but no outgoing request has that kind")
    incoming = _served(rule.serving, kinds, f"{where}.serving")
    if rule.value and rule.equals:
        _check_selector(rule.value, outgoing, f"{where}.value")
        _check_selector(rule.equals, incoming, f"{where}.equals")
    elif rule.value or rule.equals:
        fail(where, "needs both value and equals, or neither")


def _check_selector(selector: Selector, named: list[RequestRule], where: str) -> None:
    shown = quoted(str(selector))
    for rule in named:
        if selector.source not in SOURCES[rule.protocol]:
            sources = ", ".join(SOURCES[rule.protocol])
            fail(where, f"is {shown}, but {rule.protocol} has only {sources}")
        if selector.source is ValueSource.GRPC and rule.action != GRPC:
            fail(where, f"is {shown}, but {quoted(rule.action)} is not grpc")
        segment = f"{{{selector.name}}}"
        if selector.source is ValueSource.PATH and segment not in rule.target.split(
            "/"
        ):
            fail(where, f"is {shown}, but {quoted(rule.target)} has no {segment}")
