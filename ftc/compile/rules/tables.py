"""The rule tables, their columns, and what each column may hold.

Policies rely on these names and on the order of the columns: never change them.
"""

import contextlib
import ipaddress
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import idna

from flowtap.model import limits
from flowtap.model.contract import FailureMode
from flowtap.model.rules import (
    AMQP_FIELDS,
    INSPECTOR_NAME,
    KEY_NAME,
    MAX_INSPECTORS,
    Network,
    Protocol,
    Selector,
    Transport,
    Unseen,
    ValueSource,
)
from flowtap.model.rules.document import NAMES
from flowtap.model.rules.names import PATTERN
from ftc.compile import tap
from ftc.compile.rules import requests
from ftc.compile.rules.requests import RuleError, brief
from ftc.language.diagnostics import did_you_mean
from ftc.language.program import INSPECT, ISOLATE, PROTECT
from ftc.language.values import Value

SERVICE = "service"
MAY_CONNECT = "may_connect"
MAY_REQUEST = "may_request"
MAY_RESOLVE = "may_resolve"
ONLY_WHILE = "only_while"
MUST_MATCH = "must_match"
TLS_KEY = "tls_key"
GRPC_FIELD = "grpc_field"

_INSPECTORS = [f"inspector {n + 1}" for n in range(MAX_INSPECTORS)]

COLUMNS = {
    SERVICE: ("name", "member"),
    PROTECT: ("service", "monitor", "attributes"),
    ISOLATE: ("service", "terms"),
    INSPECT: ("service", *_INSPECTORS),
    TLS_KEY: ("service", "key"),
    GRPC_FIELD: ("method", "field", "numbers"),
    MAY_CONNECT: ("client", "server", "protocol", "port"),
    MAY_REQUEST: ("client", "server", "request"),
    MAY_RESOLVE: ("service", "host"),
    ONLY_WHILE: ("service", "request", "serving"),
    MUST_MATCH: ("service", "request", "value", "serving", "equals"),
}
# The columns that refer to a row of `service`.
REFERENCES = ("service", "client", "server")

ANY = "*"
#: Of gRPC, which the table `GRPC_FIELD` must translate.
FIELD_NAME = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"
#: Each is read as its protocol if its server has a key, and otherwise as ``tls``.
ENCRYPTED = {"https": Protocol.HTTP, "amqps": Protocol.AMQP, "rediss": Protocol.REDIS}

_HOST_CHARACTERS = 253
_PORTS = range(1, 65536)
_ATTRIBUTES: dict[str, Callable[[str, str], object]] = {
    "failure_mode": partial(tap.choice, FailureMode),
    "order": partial(tap.number, limits.ORDERS),
    "offload": tap.boolean,
    "unseen": partial(tap.choice, Unseen),
    "linger": partial(tap.number, limits.RULES_LINGER_SECONDS),
}


class Host(NamedTuple):
    """A DNS name, as it is on the wire. ``*`` matches any text."""

    pattern: str


def read(column: str, value: Value) -> Any:
    """Raises `AdviceError`."""
    return _READERS.get(column, _name)(value)


def show_ports(ports: range | None) -> str | int:
    if ports is None:
        return ANY
    return ports[0] if len(ports) == 1 else f"{ports[0]}-{ports[-1]}"


def is_name(value: Value) -> bool:
    return (
        isinstance(value, str)
        and 0 < len(value) <= limits.RULES_CHARACTERS
        and value.isprintable()
        and value == value.strip() != ANY
    )


def _name(value: Value) -> str:
    most = limits.RULES_CHARACTERS
    if value == ANY:
        hint = 'for any address, define a service such as ("anyone", "0.0.0.0/0")'
        raise RuleError("a name cannot be a pattern", hint)
    if not is_name(value):
        hint = f"give 1 to {most} printable characters, with no space at either end"
        raise RuleError(f"{brief(value)} is not a name", hint)
    return str(value)


def _host(value: Value) -> Host:
    text = str(value).strip()
    if found := re.fullmatch(r"(?:\w+://)?([^/:]+)(?::\d+)?(/.*)?", text):
        name = found[1].lower().removesuffix(".")
        with contextlib.suppress(UnicodeError):
            labels = (
                x if x.isascii() else idna.alabel(x).decode() for x in name.split(".")
            )
            name = ".".join(labels)
        if len(name) <= _HOST_CHARACTERS and re.fullmatch(PATTERN, name):
            if found[1] == text:
                return Host(name)
            raise RuleError(f"{brief(value)} is more than a name", f'write "{name}"')
    hint = 'write one such as "api.example.com" or "*.example.com"'
    raise RuleError(f"{brief(value)} is not a DNS name", hint)


def _member(value: Value) -> str | Network | Host:
    """A port's id, a network, or a name with a dot."""
    text = _name(value)
    # No top-level domain is a number.
    if re.search(r"^\w+://|^[^:/]*\.([^\W\d][\w-]*\.?([:/].*)?)?$", text) and (
        not re.fullmatch(r"[\d.]+|(\d+\.){3}[^.]*", text)
    ):
        return _host(text)
    if not re.search(r"[:/]|^\d+\.", text):
        return text
    try:
        if "%" not in text:
            return ipaddress.ip_network(text)
        hint = "leave out the zone"
    except ValueError as error:
        hint = 'write one such as "10.0.0.7" or "10.0.0.0/24"'
        if "host bits" in str(error):
            whole = ipaddress.ip_network(text, strict=False)
            hint = f'write "{whole}", or the address alone'
    raise RuleError(f"{brief(value)} is not an address or a network", hint)


def _protocol(value: Value) -> Protocol | Transport | None:
    known: dict[str, Protocol | Transport | None] = {
        **{str(each): each for each in (*Protocol, *Transport)},
        **ENCRYPTED,
        ANY: None,
    }
    word = str(value).strip().lower()
    if word in ("grpc", "http2", "h2c", "websocket", "ws"):
        raise RuleError(f"{word} is read as a part of HTTP", 'write "http"')
    if word in ("postgresql", "pgsql", "pg"):
        raise RuleError(f"unknown protocol {brief(word)}", 'write "postgres"')
    if word == "wss":
        raise RuleError(f"{word} is read as a part of HTTPS", 'write "https"')
    if word not in known:
        hint = did_you_mean(word, known, f"use {', '.join(known)}")
        raise RuleError(f"{brief(value)} is not a protocol", hint)
    return known[word]


def _ports(value: Value) -> range | None:
    if value == ANY:
        return None
    if found := re.fullmatch(r" *([0-9]{1,5}) *(?:- *([0-9]{1,5}) *)?", str(value)):
        first, last = int(found[1]), int(found[2] or found[1])
        if first in _PORTS and last in _PORTS and first <= last:
            return range(first, last + 1)
    hint = 'give a number from 1 to 65535, a range such as "8000-8099", or "*"'
    raise RuleError(f"{brief(value)} is not a port", hint)


def _selector(value: Value) -> Selector:
    prefix, _, name = (part.strip() for part in _name(value).partition(":"))
    if prefix.lower() not in list(ValueSource) or not name:
        hint = f'write one such as "json:user", with {", ".join(ValueSource)}'
        hint = did_you_mean(prefix, map(str, ValueSource), hint) if name else hint
        raise RuleError(f"{brief(value)} does not say where the value is", hint)
    source = ValueSource(prefix.lower())
    if source is ValueSource.AMQP and name not in AMQP_FIELDS:
        hint = did_you_mean(name, AMQP_FIELDS, f"use {', '.join(AMQP_FIELDS)}")
        raise RuleError(f"an AMQP message has no {brief(name)}", hint)
    if source is ValueSource.GRPC and re.fullmatch(FIELD_NAME, name):
        return Selector(source, name)
    if source in NAMES and not re.fullmatch(NAMES[source][0], name):
        raise RuleError(f"{brief(value)} names no value", f"use {NAMES[source][1]}")
    return Selector(source, name)


def _numbers(value: Value) -> Selector:
    pattern, words = NAMES[ValueSource.GRPC]
    if not (isinstance(value, str) and re.fullmatch(pattern, value)):
        raise RuleError(f"{brief(value)} names no field", f"use a string with {words}")
    return Selector(ValueSource.GRPC, value)


def _inspector(value: Value) -> str:
    if not re.fullmatch(INSPECTOR_NAME, str(value)):
        hint = 'give each its own argument, in lower case, as in "waf", "patterns"'
        raise RuleError(f"{brief(value)} is not the name of an inspector", hint)
    return str(value)


def _key(value: Value) -> str:
    """Barbican's client prints a secret's whole URL."""
    name = re.sub(r"^https?://\S+/secrets/", "barbican:", str(value).strip())
    if not re.fullmatch(KEY_NAME, name):
        hint = 'write the URL of a secret, "barbican:UUID" or "file:NAME"'
        raise RuleError("this is not the name of a key", hint)
    return name


def _attributes(action: str, known: Collection[str], value: Value) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, text in tap.pairs(str(value)):
        if name not in known:
            hint = did_you_mean(name, known, f"use {', '.join(known)}")
            raise RuleError(f"{action} has no attribute {brief(name)}", hint)
        if name in options:
            raise RuleError(f"the attribute {name} is given twice", "keep one")
        options[name] = _ATTRIBUTES[name](name, text)
    return options


_READERS: dict[str, Callable[[Value], object]] = {
    "member": _member,
    "host": _host,
    "attributes": partial(_attributes, "flowtap:protect", _ATTRIBUTES),
    "terms": partial(_attributes, "flowtap:isolate", ["order"]),
    **dict.fromkeys(_INSPECTORS, _inspector),
    "key": _key,
    "numbers": _numbers,
    "protocol": _protocol,
    "port": _ports,
    "request": requests.read,
    "serving": requests.read,
    "value": _selector,
    "equals": _selector,
}
