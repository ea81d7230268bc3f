"""The rules of one protected port, as a contract stores them.

An example, which uses every key::

    {
      "version": 1,
      "service": "contract-update",
      "mode": "enforce",
      "unseen": "reset",
      "linger": 0,
      "services": {"users": ["10.0.0.7"], "db": ["10.0.1.0/28", "fd00::9"]},
      "resolvers": ["10.0.0.2"],
      "connections": [
        {"direction": "in", "protocol": "tcp", "port": 80},
        {"direction": "out", "peer": "users", "protocol": "tcp", "port": [80, 89]},
        {"direction": "out", "peer": "db", "protocol": "tcp", "port": 3306}
      ],
      "speaks": [
        {"direction": "in", "port": 80, "protocol": "http"},
        {"direction": "out", "peer": "users", "port": 80, "protocol": "http"},
        {"direction": "out", "peer": "db", "port": 3306, "protocol": "mysql"}
      ],
      "requests": [
        {"kind": "rent", "direction": "in", "protocol": "http",
         "action": "POST", "target": "/users/{user}/rentals",
         "accepts": ["semicolon"]},
        {"kind": "bill", "direction": "out", "peer": "users", "port": 80,
         "protocol": "http", "action": "POST", "target": "/bill"},
        {"direction": "out", "peer": "db", "protocol": "mysql",
         "action": "insert", "target": "contracts", "serving": "rent"}
      ],
      "integrity": [
        {"kind": "bill", "value": "json:user", "serving": "rent",
         "equals": "path:user"}
      ]
    }

Only ``version`` and ``service`` are required. A key that is absent or null has its
default; an unknown key is an error, so that no rule is ever ignored. Order means
nothing. ``direction`` is ``in`` where the protected port is the server and ``out``
where it is the client. ``peer`` is the other end, a key of ``services``; ``port``
is the server's, a number or ``[first, last]``. Without them, any matches.

``mode``
    ``enforce``, or ``audit`` to report what would be blocked.
``unseen``
    For TCP connections whose start the monitor missed: ``reset``, or ``finish``
    under the connection rules alone.
``linger``
    Seconds for which a request still counts as being served after its answer or
    acknowledgement, for a service that answers first and works afterwards.
``resolvers``
    The addresses that the port may ask on UDP and TCP port 53.
``connections``
    What is not listed is denied, but for ARP, DHCP, neighbour discovery, group
    membership, and ICMP errors about an allowed connection. ``protocol`` is
    ``tcp``, ``udp``, ``sctp``, ``icmp`` (of either IP version) or absent for any.
``speaks``
    TCP ports that carry ``http``, ``mysql`` or ``amqp``. On them every request needs
    a request rule, and any other protocol is denied. This allows no connection.
``requests``
    ``action`` is ``*`` or one of the protocol's, and ``target`` is a pattern:

    - ``http``: a method, and a decoded path. A segment ``*`` or ``{name}`` matches
      any one segment; a last segment ``**`` matches the rest, or nothing.
    - ``mysql``: one of ``SQL_VERBS``, and ``table`` or ``database.table``, in which
      ``*`` matches any text. A bare table is in any database but the server's own.
      A statement needs a rule for each verb on each table. The target of ``call``
      is a stored procedure or function. That of ``set`` is a session variable; a
      rule whose action is ``*`` allows ``set`` only if its target is ``*``.
    - ``amqp``: one of ``AMQP_OPERATIONS``, and an exchange or queue, in which ``*``
      matches any text. Publishing to the default exchange has the queue as its
      target. ``bind`` needs a rule for both ends. ``deliver`` allows nothing: with
      direction ``in``, it gives a kind to the messages that come from a queue.

    ``accepts``, on an ``http`` rule, lists values of ``Quirk``. A request that has
    such a form matches only a rule that accepts each form that it has. With
    ``encoded_slash``, ``%2F`` stays that text inside its segment, and with
    ``empty_segment`` the pattern may hold ``//``. With ``semicolon``, a literal
    segment matches the text before the ``;``.

    ``kind`` names the requests that match; rules may share one. ``serving``, on an
    outgoing rule, lets it allow only while an incoming HTTP request or delivered
    message of that kind is being served.
``integrity``
    An outgoing request of ``kind`` must carry as its ``value`` what an incoming
    request of the kind ``serving`` has as ``equals``, whichever rule allowed it.
    Rules with the same ``kind`` and ``serving`` must hold for the same incoming
    request, which justifies them once; those with another ``serving`` are
    alternatives. Without ``value`` and ``equals``, only the "once" is demanded.
    A value is ``source:name``:

    - ``http``: ``json:a.0.b``, ``form:name``, ``query:name``, ``header:name``, or
      ``path:name`` for a ``{name}`` of the target.
    - ``mysql``: ``sql:column`` for the value that all rows read, changed or inserted
      are confined to, or ``set:column`` for one that is written to any of them.
    - ``amqp``: ``json:a.0.b``, ``header:name``, or ``amqp:`` and one of
      ``AMQP_FIELDS``.
"""

import enum
import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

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

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class RulesError(ValueError):
    """Says what is wrong with a port's rules, and where."""


class Capability(enum.StrEnum):
    """A kind of rule. Every gate has all; a member of an older release may not."""

    CONNECTION = "connection"
    HTTP = "http"
    MYSQL = "mysql"
    AMQP = "amqp"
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
    AMQP = "amqp"


class Quirk(enum.StrEnum):
    """A form of HTTP request that only a rule which ``accepts`` it can allow."""

    ENCODED_SLASH = "encoded_slash"
    SEMICOLON = "semicolon"
    EMPTY_SEGMENT = "empty_segment"
    DOUBLE_ENCODING = "double_encoding"
    METHOD_OVERRIDE = "method_override"
    URL_OVERRIDE = "url_override"
    REQUEST_IN_BODY = "request_in_body"


class Source(enum.StrEnum):
    JSON = "json"
    FORM = "form"
    QUERY = "query"
    HEADER = "header"
    PATH = "path"
    SQL = "sql"
    SET = "set"
    AMQP = "amqp"


@dataclass(frozen=True)
class Selector:
    """Where a value is in a request."""

    source: Source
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
    resolvers: tuple[Network, ...] = ()
    connections: tuple[ConnectionRule, ...] = ()
    speaks: tuple[Speaks, ...] = ()
    requests: tuple[RequestRule, ...] = ()
    integrity: tuple[IntegrityRule, ...] = ()


def parse(document: object) -> Rules:
    """Check and read decoded JSON. Raises ``RulesError``."""
    # The reader is built on the types above.
    from flowtap.model import rules_json

    return rules_json.read(document)


def to_json(rules: Rules) -> dict[str, Any]:
    """The canonical JSON form: sorted, without defaults or repeated rules."""
    from flowtap.model import rules_json

    return rules_json.write(rules)


def needs(rules: Rules) -> frozenset[Capability]:
    needed = {Capability.CONNECTION}
    needed.update(Capability(port.protocol.value) for port in rules.speaks)
    if any(rule.serving for rule in rules.requests):
        needed.add(Capability.SERVING)
    if rules.integrity:
        needed.add(Capability.INTEGRITY)
    if rules.unseen is Unseen.FINISH:
        needed.add(Capability.FINISH)
    if any(rule.accepts or rule.action == "set" for rule in rules.requests):
        needed.add(Capability.OPT_IN)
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
