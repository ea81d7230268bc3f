"""Say in words what a contract's rules are, and how two sets of them differ."""

import bisect
import functools
import ipaddress
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

from flowtap.model import rules
from flowtap.model.rules import Direction, Network, Rules, Scope, Transport
from flowtap.model.rules.books import spelt
from ftc.compile.books import BookChange
from ftc.compile.rules import tables
from ftc.compile.rules.requests import Request
from ftc.language.values import printable


def changes(old: str | None, new: str | None) -> list[str]:
    """Each takes a contract's ``rules``. Lines start with ``-`` or ``+``."""
    before, after = _all(old), _all(new)
    lines = [f"- {line}" for line in before if line not in after]
    lines += (f"+ {line}" for line in after if line not in before)
    return lines or ["the same rules, written in another form"]


def describe(text: str) -> list[str]:
    """Leaves out the addresses of services, which all ports of a policy share."""
    return [line for line, is_address in _all(text).items() if not is_address]


def of_books(changed: Iterable[BookChange]) -> list[str]:
    """Lines as `changes` gives them. A policy's books are alike in all its projects."""
    lines = (
        printable(f"{sign} {name} is at {text}")
        for change in changed
        for name, added, removed in change.differences()
        for sign, texts in (("-", removed), ("+", added))
        for text in texts
    )
    return list(dict.fromkeys(lines))


@functools.lru_cache(256)
def _all(text: str | None) -> dict[str, bool]:
    if text is None:
        return {}
    try:
        parsed = rules.parse(json.loads(text), with_book=True)
    except ValueError as error:
        return {printable(f"rules that this ftc cannot read: {error}"): False}
    return {
        **{printable(line): False for line in _rules(parsed)},
        **{printable(line): True for line in _addresses(parsed)},
    }


def _rules(parsed: Rules) -> Iterator[str]:
    yield f"is part of {parsed.service}"
    if parsed.mode is rules.Mode.AUDIT:
        yield "audit: what is not allowed is logged, and passes"
    else:
        yield "enforce: what is not allowed is blocked"
    if parsed.unseen is rules.Unseen.FINISH:
        yield "lets connections finish whose start was not seen"
    if parsed.linger:
        yield f"serves a request until {parsed.linger} s after its answer"
    if parsed.inspectors:
        failing = "passes" if parsed.fails_open else "is blocked"
        chain = ", ".join(parsed.inspectors)
        yield f"is inspected by {chain}; if one fails, its traffic {failing}"
    for spoken_port in parsed.speaks:
        for key in spoken_port.keys:
            yield f"has its TLS {_peer(spoken_port)} read with the key {key}"
    for resolver in parsed.resolvers:
        yield f"may look names up at {spelt(resolver)}"
    if parsed.lookups:
        yield "may look up only its peers' names, and those listed"
    for pattern in parsed.lookups:
        yield f"may look up {pattern}"
    for service, hosts in parsed.names.items():
        for pattern in hosts:
            yield f"finds {service} under the name {pattern}"
    spoken = {(s.direction, s.peer, s.port): s.protocol for s in parsed.speaks}
    for link in parsed.connections:
        speaks = spoken.get((link.direction, link.peer, link.port))
        protocol = (link.protocol is Transport.TCP and speaks) or link.protocol
        port = f" port {tables.show_ports(link.port)}" if link.port else ""
        yield f"may {_verb(link, 'open')} {protocol or 'anything'}{port} {_peer(link)}"
    for rule in parsed.requests:
        if rule.action != "deliver":
            quirks = tuple(sorted(rule.accepts))
            request = Request(rule.protocol, rule.action.lower(), rule.target, quirks)
            when = f' only while serving "{rule.serving}"' if rule.serving else ""
            yield f'may {_verb(rule, "send")} "{request}" {_peer(rule)}{when}'
    for match in parsed.integrity:
        same = f", with its {match.equals} as {match.value}" if match.value else ""
        yield f'sends "{match.kind}" once for a "{match.serving}" being served{same}'


def _verb(scope: Scope, outgoing: str) -> str:
    return outgoing if scope.direction is Direction.OUT else "accept"


def _peer(scope: Scope) -> str:
    word = "to" if scope.direction is Direction.OUT else "from"
    return f"{word} {scope.peer or 'anyone'}"


def _addresses(parsed: Rules) -> Iterator[str]:
    everyone = [network for some in parsed.services.values() for network in some]
    wholes: list[Network] = []
    for version in (4, 6):
        alike = (network for network in everyone if network.version == version)
        wholes += ipaddress.collapse_addresses(alike)  # type: ignore[type-var]
    for name, networks in parsed.services.items():
        for place in _places(networks, wholes):
            yield f"{name} is at {place}"


def _places(networks: Sequence[Network], wholes: list[Network]) -> Iterator[str]:
    """A network is stored in pieces around other services' addresses: rejoin it."""
    key = ipaddress.get_mixed_type_key

    def whole(network: Network) -> Network:
        start = network.version, network.network_address
        at = bisect.bisect(wholes, start, key=lambda w: (w.version, w.network_address))
        return wholes[at - 1]

    for around, group in itertools.groupby(sorted(networks, key=key), whole):
        pieces = list(group)
        if pieces[1:] and any(piece.num_addresses > 1 for piece in pieces):
            yield f"{around}, less other services' addresses"
        else:
            yield from map(spelt, pieces)
