"""The rules of a port as values. The package says what they mean."""

import enum
import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from flowtap.model.ids import UUID
from flowtap.model.rules import redis

VERSION = 1
OBSERVED_CHARACTERS = 512

SQL_VERBS = (
    *("select", "insert", "update", "delete", "call", "create", "alter", "drop"),
    "set",
)
AMQP_OPERATIONS = (
    *("publish", "consume", "get", "declare", "bind", "delete", "purge"),
    "deliver",
)
AMQP_FIELDS = (
    *("body", "routing_key", "correlation_id", "reply_to", "message_id", "type"),
    *("user_id", "app_id"),
)
#: Actions of ``http`` rules beside the methods. The first is a POST, and the second a
#: GET that the server answers with an upgrade.
GRPC, WEBSOCKET = "grpc", "websocket"
#: The one action of ``tls`` rules.
CONNECT = "connect"
INSPECTOR_NAME = r"[a-z][a-z0-9_-]{0,31}"
MAX_INSPECTORS = 8
KEY_NAME = rf"barbican:{UUID}|file:[A-Za-z0-9][A-Za-z0-9_.-]{{0,99}}"
MAX_KEYS = 16

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class RulesError(ValueError):
    """Says what is wrong with a port's rules, and where."""


class Capability(enum.StrEnum):
    """A kind of rule. A member of an older release may lack some."""

    CONNECTION = "connection"
    HTTP = "http"
    MYSQL = "mysql"
    POSTGRES = "postgres"
    AMQP = "amqp"
    REDIS = "redis"
    TLS = "tls"
    GRPC = "grpc"
    WEBSOCKET = "websocket"
    # It can end TLS.
    KEYS = "keys"
    NAMES = "names"
    SERVING = "serving"
    INTEGRITY = "integrity"
    FINISH = "finish"
    # ``accepts`` and the verb ``set``, which an older member cannot read.
    OPT_IN = "opt_in"


class Mode(enum.StrEnum):
    ENFORCE = "enforce"
    AUDIT = "audit"


class Unseen(enum.StrEnum):
    RESET = "reset"
    FINISH = "finish"


class Direction(enum.StrEnum):
    IN = "in"
    OUT = "out"


class Transport(enum.StrEnum):
    TCP = "tcp"
    UDP = "udp"
    SCTP = "sctp"
    ICMP = "icmp"


class Protocol(enum.StrEnum):
    HTTP = "http"
    MYSQL = "mysql"
    POSTGRES = "postgres"
    AMQP = "amqp"
    REDIS = "redis"
    # Of which only the server's name is read.
    TLS = "tls"


SQL = (Protocol.MYSQL, Protocol.POSTGRES)
#: What the action ``*`` allows only if the rule's target is ``*`` too, as no path is.
SPECIAL_ACTIONS = {
    Protocol.HTTP: WEBSOCKET,
    **dict.fromkeys(SQL, "set"),
    Protocol.REDIS: redis.SCRIPT,
}


class Quirk(enum.StrEnum):
    """A form of HTTP request that only a rule which ``accepts`` it can allow."""

    ENCODED_SLASH = "encoded_slash"
    SEMICOLON = "semicolon"
    EMPTY_SEGMENT = "empty_segment"
    DOUBLE_ENCODING = "double_encoding"
    METHOD_OVERRIDE = "method_override"
    URL_OVERRIDE = "url_override"
    REQUEST_IN_BODY = "request_in_body"


class ValueSource(enum.StrEnum):
    JSON = "json"
    FORM = "form"
    QUERY = "query"
    HEADER = "header"
    PATH = "path"
    SQL = "sql"
    SET = "set"
    AMQP = "amqp"
    GRPC = "grpc"
    KEY = "key"


@dataclass(frozen=True)
class Selector:
    """Where a value is in a request."""

    source: ValueSource
    name: str

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The connections that a rule is about."""

    direction: Direction
    peer: str | None = None
    port: range | None = None


@dataclass(frozen=True, kw_only=True)
class ConnectionRule(Scope):
    protocol: Transport | None = None


@dataclass(frozen=True, kw_only=True)
class Speaks(Scope):
    protocol: Protocol
    keys: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RequestRule(Scope):
    protocol: Protocol
    action: str
    target: str
    kind: str | None = None
    serving: str | None = None
    accepts: frozenset[Quirk] = frozenset()


@dataclass(frozen=True, kw_only=True)
class IntegrityRule:
    kind: str
    serving: str
    value: Selector | None = None
    equals: Selector | None = None


@dataclass(frozen=True, kw_only=True)
class Rules:
    service: str
    mode: Mode = Mode.ENFORCE
    unseen: Unseen = Unseen.RESET
    linger: int = 0
    services: Mapping[str, tuple[Network, ...]] = field(default_factory=dict)
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    resolvers: tuple[Network, ...] = ()
    lookups: tuple[str, ...] = ()
    connections: tuple[ConnectionRule, ...] = ()
    speaks: tuple[Speaks, ...] = ()
    requests: tuple[RequestRule, ...] = ()
    integrity: tuple[IntegrityRule, ...] = ()
    inspectors: tuple[str, ...] = ()
    fails_open: bool = False


def inspecting(name: str) -> str:
    """The capability of a member that has this inspector."""
    return f"inspect:{name}"


def needs(rules: Rules) -> frozenset[str]:
    needed: set[str] = {Capability.CONNECTION, *map(inspecting, rules.inspectors)}
    if any(port.keys for port in rules.speaks):
        needed.add(Capability.KEYS)
    if rules.names or rules.lookups:
        needed.add(Capability.NAMES)
    needed.update(Capability(port.protocol.value) for port in rules.speaks)
    if any(rule.serving for rule in rules.requests):
        needed.add(Capability.SERVING)
    if rules.integrity:
        needed.add(Capability.INTEGRITY)
    if rules.unseen is Unseen.FINISH:
        needed.add(Capability.FINISH)
    for rule in rules.requests:
        if rule.accepts or (rule.protocol, rule.action) == (Protocol.MYSQL, "set"):
            needed.add(Capability.OPT_IN)
        if rule.protocol is Protocol.HTTP and rule.action in (GRPC, WEBSOCKET):
            needed.add(Capability(rule.action))
    return frozenset(needed)


@dataclass(frozen=True, kw_only=True)
class Observation:
    """Like connections or requests seen at a protected port.

    A connection has no ``protocol``, ``action`` or ``target``. A request has them
    as a rule would, with a table as ``database.table`` where the database is
    known; a statement gives one observation for each verb on each table. No query,
    body or SQL value is kept, and ``target`` is cut at ``OBSERVED_CHARACTERS``.

    What could not be read has a ``protocol`` and a ``violation``, but no ``action``.
    A request whose rule does not accept its ``quirks`` has the violation ``protocol``.
    A connection that is older than its rules has the violation ``unseen``, and its
    ends may be the wrong way round.
    """

    ts: float
    port_id: str
    service: str
    direction: str
    peer_address: str
    # The narrowest of the rules' services that has the address.
    peer: str | None
    # A value of Transport, or the number of another IP protocol.
    transport: str
    port: int | None
    protocol: str | None = None
    action: str | None = None
    target: str | None = None
    # Values of Quirk that the request had.
    quirks: Sequence[str] = ()
    # The ``rule`` of the alert, if the rules forbid it (in audit mode too).
    violation: str | None = None
    count: int = 1
    # Only with ``unseen``: the port of the end that is taken for the client.
    source_port: int | None = None
    # It counts what there was no room to tell apart, and has no action or target.
    lost: bool = False

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Read a log record, whose other keys are ignored."""
        known: dict[str, Any] = {"peer": None, "port": None}
        known |= {f.name: record[f.name] for f in fields(cls) if f.name in record}
        try:
            return cls(**known)
        except TypeError as error:
            raise RulesError(f"not an observation: {error}") from None
