"""Read, check and write the JSON form that ``flowtap.model.rules`` documents."""

import dataclasses
import enum
import ipaddress
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from flowtap.model import limits
from flowtap.model.rules import names, redis
from flowtap.model.rules.books import spelt
from flowtap.model.rules.types import (
    AMQP_FIELDS,
    AMQP_OPERATIONS,
    CONNECT,
    GRPC,
    INSPECTOR_NAME,
    KEY_NAME,
    MAX_INSPECTORS,
    MAX_KEYS,
    SQL,
    SQL_VERBS,
    VERSION,
    WEBSOCKET,
    ConnectionRule,
    Direction,
    IntegrityRule,
    Mode,
    Network,
    Protocol,
    Quirk,
    RequestRule,
    Rules,
    RulesError,
    Scope,
    Selector,
    Speaks,
    Transport,
    Unseen,
    ValueSource,
)

T = TypeVar("T")
E = TypeVar("E", bound=enum.StrEnum)
# Takes a value and the words for where it is.
Reader = Callable[[Any, str], T]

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
#: The names that these sources have, as a pattern and in words.
NAMES = {
    ValueSource.GRPC: (
        r"[1-9][0-9]{0,8}(\.[1-9][0-9]{0,8})*",
        "a field's number, as in grpc:1 or grpc:2.1",
    ),
    ValueSource.KEY: (
        r"all|[1-9][0-9]?",
        "key:all, or the number of a part between colons, as in key:2",
    ),
}
# What a path's pattern may hold only if its rule accepts that form.
_SPELT = {"%2F": Quirk.ENCODED_SLASH, "//": Quirk.EMPTY_SEGMENT}


def parse(document: object, *, with_book: bool = False) -> Rules:
    """Check and read decoded JSON. Raises ``RulesError``.

    ``with_book``, rules that have no ``services`` may name any peer.
    """
    if not isinstance(document, Mapping):
        _fail("rules", "must be a JSON object")
    version = document.get("version")
    if type(version) is not int or version != VERSION:
        _fail("rules.version", f"is {_shown(version)}; this release reads {VERSION}")
    scope = {"direction": _choice(Direction), "peer": read_name, "port": _ports}
    protocol = _choice(Protocol)
    keys = _list(_spelt(KEY_NAME, "barbican:UUID or file:NAME"), MAX_KEYS)
    request: dict[str, Reader[Any]] = {
        **dict.fromkeys(("action", "target", "kind", "serving"), read_name),
        "accepts": _quirks,
    }
    rules = _record(
        Rules,
        service=read_name,
        mode=_choice(Mode),
        unseen=_choice(Unseen),
        linger=_number(limits.RULES_LINGER_SECONDS),
        services=_services,
        names=_names,
        resolvers=_list(read_network),
        lookups=_list(_host),
        connections=_list(
            _record(ConnectionRule, **scope, protocol=_choice(Transport))
        ),
        speaks=_list(_record(Speaks, **scope, protocol=protocol, keys=keys)),
        requests=_list(_record(RequestRule, **scope, **request, protocol=protocol)),
        integrity=_list(
            _record(
                IntegrityRule,
                kind=read_name,
                serving=read_name,
                value=_selector,
                equals=_selector,
            ),
            limits.RULES_INTEGRITY,
        ),
        inspectors=_list(
            _spelt(INSPECTOR_NAME, "a name in lower case"), MAX_INSPECTORS
        ),
        fails_open=_boolean,
    )({key: value for key, value in document.items() if key != "version"}, "rules")
    if not (with_book and document.get("services") is None):
        _check_peers(rules)
    _check_ports(rules)
    _check_speaks(rules)
    kinds = _kinds(rules)
    for index, rule in enumerate(rules.requests):
        _check_request(rule, kinds, f"rules.requests[{index}]")
    for index, binding in enumerate(rules.integrity):
        _check_integrity(binding, kinds, f"rules.integrity[{index}]")
    return rules


def to_json(rules: Rules) -> dict[str, Any]:
    """The canonical JSON form: sorted, without defaults or repeated rules."""
    chain = {"inspectors": list(dict.fromkeys(rules.inspectors))}
    return {"version": VERSION, **_plain(rules), **(chain if rules.inspectors else {})}


def _plain(value: Any) -> Any:
    if isinstance(value, range):
        return value[0] if len(value) == 1 else [value[0], value[-1]]
    if isinstance(value, Network):
        return spelt(value)
    if isinstance(value, str | Selector):
        return str(value)
    if isinstance(value, tuple | frozenset):
        items = {json.dumps(item): item for item in map(_plain, value)}
        return [items[key] for key in sorted(items)]
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in sorted(value)}
    if dataclasses.is_dataclass(value):
        return {
            field.name: _plain(item)
            for field in dataclasses.fields(value)
            if (item := getattr(value, field.name)) not in (field.default, {})
        }
    return value


def _fail(where: str, problem: str) -> NoReturn:
    raise RulesError(f"{where} {problem}")


def _shown(value: object) -> str:
    return "missing" if value is None else ascii(value)[:80]


def _record(cls: type[T], **readers: Reader[Any]) -> Reader[T]:
    required = [
        field.name
        for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        if field.default is field.default_factory is dataclasses.MISSING
    ]

    def read_record(value: Any, where: str) -> T:
        if not isinstance(value, Mapping):
            _fail(where, "must be a JSON object")
        for key in value:
            if key not in readers:
                known = ", ".join(readers)
                _fail(where, f"has the unknown key {_shown(key)}; use {known}")
        for key in required:
            if value.get(key) is None:
                _fail(f"{where}.{key}", "is missing")
        return cls(
            **{
                key: readers[key](item, f"{where}.{key}")
                for key, item in value.items()
                if item is not None
            }
        )

    return read_record


def _list(item: Reader[T], most: int = limits.RULES_ENTRIES) -> Reader[tuple[T, ...]]:
    def read_list(value: Any, where: str) -> tuple[T, ...]:
        if not isinstance(value, list | tuple):
            _fail(where, "must be a list")
        if len(value) > most:
            _fail(where, f"has {len(value)} entries; the limit is {most}")
        return tuple(item(one, f"{where}[{i}]") for i, one in enumerate(value))

    return read_list


def _choice(cls: type[E]) -> Reader[E]:
    def read_choice(value: Any, where: str) -> E:
        if value not in list(cls):
            _fail(where, f"is {_shown(value)}; use one of {', '.join(cls)}")
        return cls(value)

    return read_choice


def _spelt(pattern: str, words: str) -> Reader[str]:
    def read_spelt(value: Any, where: str) -> str:
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            # It may be a key itself, so it is not shown.
            _fail(where, f"must be {words}")
        return str(value)

    return read_spelt


def _boolean(value: Any, where: str) -> bool:
    if type(value) is not bool:
        _fail(where, f"is {_shown(value)}; use true or false")
    return value


def _quirks(value: Any, where: str) -> frozenset[Quirk]:
    return frozenset(_list(_choice(Quirk))(value, where))


def _number(allowed: range) -> Reader[int]:
    def read_number(value: Any, where: str) -> int:
        if type(value) is not int or value not in allowed:
            span = f"{allowed[0]} to {allowed[-1]}"
            _fail(where, f"is {_shown(value)}; use a whole number from {span}")
        return value

    return read_number


def read_name(value: Any, where: str) -> str:
    most = limits.RULES_CHARACTERS
    if not (isinstance(value, str) and 0 < len(value) <= most and value.isprintable()):
        _fail(where, f"is {_shown(value)}; use 1 to {most} printable characters")
    return value


def _ports(value: Any, where: str) -> range:
    ends = value if isinstance(value, list | tuple) and len(value) == 2 else [value] * 2
    first, last = (_number(range(1, 65536))(end, where) for end in ends)
    if first > last:
        _fail(where, f"runs from {first} down to {last}; put the lower port first")
    return range(first, last + 1)


def read_network(value: Any, where: str) -> Network:
    text = read_name(value, where)
    if "%" in text:
        _fail(where, f"is {_shown(text)}; leave out the zone")
    try:
        return ipaddress.ip_network(text)
    except ValueError as error:
        _fail(where, f"is not an address or a CIDR: {error}")


def _services(value: Any, where: str) -> dict[str, tuple[Network, ...]]:
    if not isinstance(value, Mapping):
        _fail(where, "must be a JSON object of names and their lists of addresses")
    most = limits.RULES_ADDRESSES
    services = {}
    total = 0
    for name, addresses in value.items():
        read_name(name, f"a name in {where}")
        services[name] = _list(read_network, most)(addresses, f"{where}.{name}")
        total += len(services[name]) or 1
        if total > most:
            _fail(where, f"has more addresses than the limit of {most}")
    return services


def _host(value: Any, where: str) -> str:
    if not re.fullmatch(names.PATTERN, text := read_name(value, where)):
        _fail(where, "must be a host's name, in lower case and ASCII")
    return text


def _names(value: Any, where: str) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, Mapping):
        _fail(where, "must be a JSON object of services and their lists of names")
    found = {
        read_name(service, f"a key of {where}"): _list(_host)(
            some, f"{where}.{service}"
        )
        for service, some in value.items()
    }
    if sum(map(len, found.values())) > limits.RULES_ENTRIES:
        _fail(where, f"has more names than the limit of {limits.RULES_ENTRIES}")
    return found


def _selector(value: Any, where: str) -> Selector:
    prefix, _, name = read_name(value, where).partition(":")
    if prefix not in list(ValueSource) or not name:
        sources = ", ".join(ValueSource)
        _fail(where, f"is {_shown(value)}; use SOURCE:NAME with one of {sources}")
    source = ValueSource(prefix)
    if source is ValueSource.AMQP and name not in AMQP_FIELDS:
        _fail(where, f"is {_shown(value)}; amqp has {', '.join(AMQP_FIELDS)}")
    if source in NAMES and not re.fullmatch(NAMES[source][0], name):
        _fail(where, f"is {_shown(value)}; use {NAMES[source][1]}")
    return Selector(source, name)


def _check_peers(rules: Rules) -> None:
    for key in ("connections", "speaks", "requests"):
        scopes: tuple[Scope, ...] = getattr(rules, key)
        for index, scope in enumerate(scopes):
            is_known = scope.peer in rules.services or scope.peer in rules.names
            if scope.peer is not None and not is_known:
                where = f"rules.{key}[{index}].peer"
                _fail(where, f"is {_shown(scope.peer)}, which is not in services")


def _check_ports(rules: Rules) -> None:
    for index, rule in enumerate(rules.connections):
        if rule.port and rule.protocol in (None, Transport.ICMP):
            _fail(f"rules.connections[{index}].port", "needs tcp, udp or sctp")


def _check_speaks(rules: Rules) -> None:
    ports = {(each.direction, each.port, each.protocol) for each in rules.speaks}
    if len(ports) > limits.RULES_SPEAKS:
        _fail("rules.speaks", f"has more than {limits.RULES_SPEAKS} different ports")
    # By peer, since a server may have a thousand. None is any.
    earlier: dict[str | None, set[Speaks]] = {None: set()}
    alike: set[Speaks] = set()
    for index, one in enumerate(rules.speaks):
        rivals = earlier[None] | earlier.setdefault(one.peer, set())
        for other in rivals if one.peer else alike:
            if one.protocol is not other.protocol and _overlap(one, other):
                _fail(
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
            _fail(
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
    action = _shown(rule.action)
    if rule.protocol is Protocol.HTTP:
        if not re.fullmatch(rf"\*|[A-Z][A-Z_-]*|{GRPC}|{WEBSOCKET}", rule.action):
            _fail(f"{where}.action", f"is {action}; use * or a method in capitals")
        _check_path(rule.target, rule.accepts, f"{where}.target")
    elif rule.accepts:
        _fail(f"{where}.accepts", "is only for http")
    elif rule.protocol is Protocol.TLS:
        if rule.action != CONNECT:
            _fail(f"{where}.action", f"is {action}; use {CONNECT}")
        _host(rule.target, f"{where}.target")
    elif rule.protocol is Protocol.REDIS:
        _check_command(rule.action, rule.target, where)
    else:
        known = SQL_VERBS if rule.protocol in SQL else AMQP_OPERATIONS
        if rule.action not in ("*", *known):
            _fail(f"{where}.action", f"is {action}; use * or {', '.join(known)}")
    variable = r"[a-z0-9_*]+" if rule.protocol is Protocol.MYSQL else r"[a-z0-9_*.]+"
    is_variable = rule.protocol in SQL and rule.action == "set"
    if is_variable and not re.fullmatch(variable, rule.target):
        _fail(f"{where}.target", "must be a session variable's name, in lower case")
    if (
        rule.protocol in SQL
        and not is_variable
        and not re.fullmatch(r"([^.]+\.)?[^.]+", rule.target)
    ):
        _fail(f"{where}.target", "must be TABLE or DATABASE.TABLE")
    if rule.action == "deliver" and (rule.direction is Direction.OUT or not rule.kind):
        _fail(where, "names delivered messages, so it needs direction in and a kind")
    if rule.serving:
        if rule.direction is Direction.IN:
            _fail(f"{where}.serving", "is only for outgoing requests")
        _served(rule.serving, kinds, f"{where}.serving")


def _check_command(name: str, target: str, where: str) -> None:
    shown = _shown(name)
    if not re.fullmatch(r"\*|[a-z][a-z0-9_.-]*(\|[a-z][a-z0-9_.-]*)?", name):
        _fail(f"{where}.action", f"is {shown}; use * or a command in lower case")
    if name in redis.ALIASES or name == "deliver":
        _fail(f"{where}.action", f"is {shown}; use {redis.ALIASES.get(name, '*')}")
    if name in redis.CONTAINERS - {redis.SCRIPT, *redis.FREE}:
        _fail(f"{where}.action", f"is {shown}; add a subcommand, as in config|get")
    if target != redis.ANY and name not in ("*", redis.SCRIPT, *redis.KEYS):
        _fail(f"{where}.target", f"must be *, since {shown} has no known keys")


def _check_path(pattern: str, accepts: frozenset[Quirk], where: str) -> None:
    shown = _shown(pattern)
    if not pattern.startswith("/"):
        _fail(where, f"is {shown}; a path starts with /")
    for found in re.findall(r"(?=(%2F|[?#%;\\]|//|/\.\.?(?=/|$)))", pattern):
        if _SPELT.get(found) not in accepts:
            _fail(where, f"is {shown}; write the decoded path alone, without {found!r}")
    segments = pattern.removesuffix("/**").split("/")
    for segment in segments:
        if not re.fullmatch(r"\*|\{\w+\}|[^*{}]*", segment):
            _fail(
                where,
                f"is {shown}; * and {{name}} stand for a whole segment, "
                "and ** comes last",
            )
        if segment.startswith("{") and segments.count(segment) > 1:
            _fail(where, f"is {shown}, which has {segment} twice")


def _served(kind: str, kinds: Kinds, where: str) -> list[RequestRule]:
    named = kinds.get((Direction.IN, kind))
    if not named:
        _fail(where, f"is {_shown(kind)}, but no incoming request has that kind")
    if any(r.protocol is not Protocol.HTTP and r.action != "deliver" for r in named):
        _fail(where, f"is {_shown(kind)}; only HTTP requests and deliveries are served")
    return named


def _check_integrity(rule: IntegrityRule, kinds: Kinds, where: str) -> None:
    outgoing = kinds.get((Direction.OUT, rule.kind))
    if not outgoing:
        kind = _shown(rule.kind)
        _fail(f"{where}.kind", f"is {kind}, but no outgoing request has that kind")
    incoming = _served(rule.serving, kinds, f"{where}.serving")
    if rule.value and rule.equals:
        _check_selector(rule.value, outgoing, f"{where}.value")
        _check_selector(rule.equals, incoming, f"{where}.equals")
    elif rule.value or rule.equals:
        _fail(where, "needs both value and equals, or neither")


def _check_selector(selector: Selector, named: list[RequestRule], where: str) -> None:
    shown = _shown(str(selector))
    for rule in named:
        if selector.source not in SOURCES[rule.protocol]:
            sources = ", ".join(SOURCES[rule.protocol])
            _fail(where, f"is {shown}, but {rule.protocol} has only {sources}")
        if selector.source is ValueSource.GRPC and rule.action != GRPC:
            _fail(where, f"is {shown}, but {_shown(rule.action)} is not grpc")
        segment = f"{{{selector.name}}}"
        if selector.source is ValueSource.PATH and segment not in rule.target.split(
            "/"
        ):
            _fail(where, f"is {shown}, but {_shown(rule.target)} has no {segment}")
