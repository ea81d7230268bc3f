"""Read and write the JSON form that ``flowtap.model.rules`` documents."""

import dataclasses
import enum
import ipaddress
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from flowtap.model import limits
from flowtap.model.rules import consistency
from flowtap.model.rules.books import spelt
from flowtap.model.rules.faults import fail, quoted
from flowtap.model.rules.types import (
    AMQP_FIELDS,
    INSPECTOR_NAME,
    KEY_NAME,
    MAX_INSPECTORS,
    MAX_KEYS,
    VERSION,
    ConnectionRule,
    Direction,
    IntegrityRule,
    Mode,
    Network,
    Protocol,
    Quirk,
    RequestRule,
    Rules,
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


def parse(document: object, *, with_book: bool = False) -> Rules:
    """Check and read decoded JSON. Raises ``RulesError``.

    ``with_book``, rules that have no ``services`` may name any peer.
    """
    if not isinstance(document, Mapping):
        fail("rules", "must be a JSON object")
    version = document.get("version")
    if type(version) is not int or version != VERSION:
        fail("rules.version", f"is {quoted(version)}; this release reads {VERSION}")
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
    has_book = with_book and document.get("services") is None
    consistency.check(rules, knows_peers=not has_book)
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


def _record(cls: type[T], **readers: Reader[Any]) -> Reader[T]:
    required = [
        field.name
        for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        if field.default is field.default_factory is dataclasses.MISSING
    ]

    def read_record(value: Any, where: str) -> T:
        if not isinstance(value, Mapping):
            fail(where, "must be a JSON object")
        for key in value:
            if key not in readers:
                known = ", ".join(readers)
                fail(where, f"has the unknown key {quoted(key)}; use {known}")
        for key in required:
            if value.get(key) is None:
                fail(f"{where}.{key}", "is missing")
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
            fail(where, "must be a list")
        if len(value) > most:
            fail(where, f"has {len(value)} entries; the limit is {most}")
        return tuple(item(one, f"{where}[{i}]") for i, one in enumerate(value))

    return read_list


def _choice(cls: type[E]) -> Reader[E]:
    def read_choice(value: Any, where: str) -> E:
        if value not in list(cls):
            fail(where, f"is {quoted(value)}; use one of {', '.join(cls)}")
        return cls(value)

    return read_choice


def _spelt(pattern: str, words: str) -> Reader[str]:
    def read_spelt(value: Any, where: str) -> str:
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            # It may be a key itself, so it is not shown.
            fail(where, f"must be {words}")
        return str(value)

    return read_spelt


def _boolean(value: Any, where: str) -> bool:
    if type(value) is not bool:
        fail(where, f"is {quoted(value)}; use true or false")
    return value


def _quirks(value: Any, where: str) -> frozenset[Quirk]:
    return frozenset(_list(_choice(Quirk))(value, where))


def _number(allowed: range) -> Reader[int]:
    def read_number(value: Any, where: str) -> int:
        if type(value) is not int or value not in allowed:
            span = f"{allowed[0]} to {allowed[-1]}"
            fail(where, f"is {quoted(value)}; use a whole number from {span}")
        return value

    return read_number


def read_name(value: Any, where: str) -> str:
    most = limits.RULES_CHARACTERS
    if not (isinstance(value, str) and 0 < len(value) <= most and value.isprintable()):
        fail(where, f"is {quoted(value)}; use 1 to {most} printable characters")
    return value


def _ports(value: Any, where: str) -> range:
    ends = value if isinstance(value, list | tuple) and len(value) == 2 else [value] * 2
    first, last = (_number(range(1, 65536))(end, where) for end in ends)
    if first > last:
        fail(where, f"runs from {first} down to {last}; put the lower port first")
    return range(first, last + 1)


def read_network(value: Any, where: str) -> Network:
    text = read_name(value, where)
    if "%" in text:
        fail(where, f"is {quoted(text)}; leave out the zone")
    try:
        return ipaddress.ip_network(text)
    except ValueError as error:
        fail(where, f"is not an address or a CIDR: {error}")


def _services(value: Any, where: str) -> dict[str, tuple[Network, ...]]:
    if not isinstance(value, Mapping):
        fail(where, "must be a JSON object of names and their lists of addresses")
    most = limits.RULES_ADDRESSES
    services = {}
    total = 0
    for name, addresses in value.items():
        read_name(name, f"a name in {where}")
        services[name] = _list(read_network, most)(addresses, f"{where}.{name}")
        total += len(services[name]) or 1
        if total > most:
            fail(where, f"has more addresses than the limit of {most}")
    return services


def _host(value: Any, where: str) -> str:
    consistency.check_host(text := read_name(value, where), where)
    return text


def _names(value: Any, where: str) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, Mapping):
        fail(where, "must be a JSON object of services and their lists of names")
    found = {
        read_name(service, f"a key of {where}"): _list(_host)(
            some, f"{where}.{service}"
        )
        for service, some in value.items()
    }
    if sum(map(len, found.values())) > limits.RULES_ENTRIES:
        fail(where, f"has more names than the limit of {limits.RULES_ENTRIES}")
    return found


def _selector(value: Any, where: str) -> Selector:
    prefix, _, name = read_name(value, where).partition(":")
    if prefix not in list(ValueSource) or not name:
        sources = ", ".join(ValueSource)
        fail(where, f"is {quoted(value)}; use SOURCE:NAME with one of {sources}")
    source = ValueSource(prefix)
    if source is ValueSource.AMQP and name not in AMQP_FIELDS:
        fail(where, f"is {quoted(value)}; amqp has {', '.join(AMQP_FIELDS)}")
    if source in NAMES and not re.fullmatch(NAMES[source][0], name):
        fail(where, f"is {quoted(value)}; use {NAMES[source][1]}")
    return Selector(source, name)
