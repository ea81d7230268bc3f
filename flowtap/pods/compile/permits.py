"""Connection rules and address books, as entries for longest-prefix look-ups."""

import functools
from collections.abc import Iterator

from flowtap.model.filter.values import Values
from flowtap.model.rules import Direction, Rules, Transport
from flowtap.model.rules.connections import TCP, TRANSPORTS
from flowtap.model.rules.types import Scope
from flowtap.pods import layout
from flowtap.pods.compile.contents import Entries
from flowtap.pods.layout import Question, Way

_YES = layout.NUMBER.pack(1)
# Of a key, without its protocol and port.
_QUESTION_BITS = 8 * 17
_BOOK_BITS = 64


def of_rules(id: int, rules: Rules) -> Entries:
    keys: list[bytes] = []
    for rule in rules.connections:
        keys += _keys(id, rule, Question.ALLOWS, rule.protocol)
        keys.append(_key(id, _service(rule), Question.KNOWS))
    for speaks in rules.speaks:
        keys += _keys(id, speaks, Question.READS, Transport.TCP)
    return dict.fromkeys(keys, _YES)


def of_probes(pod: int, ports: tuple[int, ...]) -> Entries:
    return {_key(pod, layout.ANYBODY, Question.PROBES, 24, TCP, p): _YES for p in ports}


def _service(scope: Scope) -> int:
    return layout.id_of(scope.peer) if scope.peer else layout.ANYBODY


def _keys(
    id: int, scope: Scope, question: Question, transport: Transport | None
) -> Iterator[bytes]:
    asked = question + (Way.OUT if scope.direction is Direction.OUT else Way.IN)
    key = functools.partial(_key, id, _service(scope), asked)
    if transport is None and scope.port is None:
        yield key()
        return
    ports = scope.port or range(1 << 16)
    blocks = Values.of(16, ranges=[(ports[0], ports[-1])]).blocks()
    for first, mask in blocks:
        for protocol, kind in TRANSPORTS.items():
            if transport in (None, kind):
                yield key(8 + mask.bit_count(), protocol, first)


def _key(
    id: int,
    service: int,
    question: int,
    bits: int = 0,
    protocol: int = 0,
    port: int = 0,
) -> bytes:
    return layout.RULE_KEY.pack(
        _QUESTION_BITS + bits, id, service, question, protocol, layout.port(port)
    )


def of_set(book: int, service: str, texts: tuple[str, ...]) -> Entries:
    id, entries = layout.id_of(service), {}
    for text in texts:
        address, _, length = text.partition("/")
        bits = int(length) + 96 * (":" not in address) if length else 128
        key = layout.BOOK_KEY.pack(_BOOK_BITS + bits, book, layout.address(address))
        entries[key] = layout.LISTING.pack(id, length != "0")
    return entries


def of_no_ipv4(book: int) -> Entries:
    """``::/0`` holds the mapped addresses too, but must not stand for IPv4."""
    nobody = layout.LISTING.pack(layout.NOBODY, False)
    return dict.fromkeys(of_set(book, "", ("0.0.0.0/0",)), nobody)
