"""The rules of one protected port, as a contract stores them.

An example::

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
nothing but in ``inspectors``.

``direction`` is ``in`` where the protected port is the server and ``out``
where it is the client. ``peer`` is the other end, a key of ``services``; ``port``
is the server's, a number or ``[first, last]``. Without them, any matches.

``services``
    Rules that name peers and have no ``services`` take the addresses from the address
    book of their contract's project and owner.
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
``names``
    By service, DNS names in lower case, in which ``*`` matches any text. An address
    that a resolver has told the port for one is that service's too, for the connections
    that the port opens during the answer's lifetime.
``lookups``
    If there are any, the port may ask its resolvers only for these and ``names``.
``connections``
    What is not listed is denied, but for ARP, DHCP, neighbour discovery, group
    membership, and ICMP errors about an allowed connection. ``protocol`` is
    ``tcp``, ``udp``, ``sctp``, ``icmp`` (of either IP version) or absent for any.
``speaks``
    TCP ports that carry a ``Protocol``, such as ``http``. On them every request needs
    a request rule, and any other protocol is denied. This allows no connection. With
    ``keys``, such as ``barbican:UUID`` or ``file:NAME``, enforcing rules end its TLS.
``requests``
    ``action`` is ``*`` or one of the protocol's, and ``target`` is a pattern:

    - ``http``: a method, and a decoded path. A segment ``*`` or ``{name}`` matches
      any one segment; a last segment ``**`` matches the rest, or nothing. The action
      ``grpc`` allows only the POSTs that are gRPC calls. ``websocket`` allows an
      upgrade, which no other action does.
    - ``mysql``: one of ``SQL_VERBS``, and ``table`` or ``database.table``, in which
      ``*`` matches any text. A bare table is in any database but the server's own.
      A statement needs a rule for each verb on each table. The target of ``call``
      is a stored procedure or function. That of ``set`` is a session variable; a
      rule whose action is ``*`` allows ``set`` only if its target is ``*``.
    - ``postgres``: the same, with a schema in place of the database.
    - ``amqp``: one of ``AMQP_OPERATIONS``, and an exchange or queue, in which ``*``
      matches any text. Publishing to the default exchange has the queue as its
      target. ``bind`` needs a rule for both ends. ``deliver`` allows nothing: with
      direction ``in``, it gives a kind to the messages that come from a queue.
    - ``redis``: a command in lower case, and a key or channel, in which ``*`` matches
      any text. The target of a command without keys is ``*``. That of ``script`` is a
      script's SHA-1 or a function's name; a rule whose action is ``*`` allows it only
      if its target is ``*``.
    - ``tls``: ``connect``, and the server's name in lower case, in which ``*`` matches
      any text.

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
      ``path:name`` for a ``{name}`` of the target. With the action ``grpc``, also
      ``grpc:2.1`` for a field of the message by its numbers.
    - ``mysql``: ``sql:column`` for the value that all rows read, changed or inserted
      are confined to, or ``set:column`` for one that is written to any of them.
    - ``postgres``: the same.
    - ``amqp``: ``json:a.0.b``, ``header:name``, or ``amqp:`` and one of
      ``AMQP_FIELDS``.
    - ``redis``: ``key:all``, or ``key:2`` for the second part between colons.
``inspectors``
    The names of those that read each connection in ``speaks``, in their order. If one
    fails, its connections are blocked, unless ``fails_open`` is true.
"""

from flowtap.model.rules.document import parse, to_json
from flowtap.model.rules.types import (
    AMQP_FIELDS,
    AMQP_OPERATIONS,
    CONNECT,
    GRPC,
    INSPECTOR_NAME,
    KEY_NAME,
    MAX_INSPECTORS,
    MAX_KEYS,
    OBSERVED_CHARACTERS,
    SPECIAL_ACTIONS,
    SQL,
    SQL_VERBS,
    VERSION,
    WEBSOCKET,
    Capability,
    ConnectionRule,
    Direction,
    IntegrityRule,
    Mode,
    Network,
    Observation,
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
    inspecting,
    needs,
)

__all__ = [
    "AMQP_FIELDS",
    "AMQP_OPERATIONS",
    "CONNECT",
    "GRPC",
    "INSPECTOR_NAME",
    "KEY_NAME",
    "MAX_INSPECTORS",
    "MAX_KEYS",
    "OBSERVED_CHARACTERS",
    "SPECIAL_ACTIONS",
    "SQL",
    "SQL_VERBS",
    "VERSION",
    "WEBSOCKET",
    "Capability",
    "ConnectionRule",
    "Direction",
    "IntegrityRule",
    "Mode",
    "Network",
    "Observation",
    "Protocol",
    "Quirk",
    "RequestRule",
    "Rules",
    "RulesError",
    "Scope",
    "Selector",
    "Speaks",
    "Transport",
    "Unseen",
    "ValueSource",
    "inspecting",
    "needs",
    "parse",
    "to_json",
]
