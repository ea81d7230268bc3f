"""The flows that all ports with the same rules share.

ROLE gives each peer its permits, and RULE says what those allow. Peers that may do
the same have the same permits, so a thousand clients of one port need a flow each.
"""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from flowtap.model import rules
from flowtap.model.filter.values import split
from flowtap.model.rules import (
    ConnectionRule,
    Direction,
    Network,
    Rules,
    Speaks,
    Transport,
)
from flowtap.model.rules.connections import DNS, TCP, TRANSPORTS
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import Action, SwitchFlow, Term
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table

#: The names of the services that have some addresses in common. Those of a book have
#: none, so each name stands alone there.
Peer = tuple[str, ...]


class _Permit(NamedTuple):
    is_read: bool
    inbound: bool
    transport: str
    """Empty for any."""
    first: int
    last: int


@dataclass(frozen=True)
class Profile:
    number: int
    book_id: str | None = field(compare=False)
    book: int = field(compare=False)
    """The number of that book, or of the rules' own addresses."""
    offload: bool = field(compare=False)
    rules: Rules = field(compare=False)

    @functools.cached_property
    def inline(self) -> Mapping[Peer, frozenset[Network]]:
        """The addresses that the rules list themselves, where services may overlap."""
        names: dict[Network, set[str]] = defaultdict(set)
        for name in {scope.peer for scope in self._scopes if scope.peer}:
            for network in self.rules.services.get(name, ()):
                names[network].add(name)
        lengths = {(network.version, network.prefixlen) for network in names}
        found = defaultdict(set)
        for network in names:
            wider = (
                network.supernet(new_prefix=length)
                for version, length in lengths
                if version == network.version and length <= network.prefixlen
            )
            peer = {name for each in wider for name in names.get(each, ())}
            found[tuple(sorted(peer))].add(network)
        return {peer: frozenset(networks) for peer, networks in found.items()}

    @functools.cached_property
    def peers(self) -> frozenset[Peer]:
        if self.book_id is None:
            return frozenset(self.inline)
        return frozenset((scope.peer,) for scope in self._scopes if scope.peer)

    @functools.cached_property
    def knows_anyone(self) -> bool:
        return any(rule.peer is None for rule in self.rules.connections)

    @property
    def audits(self) -> bool:
        return self.rules.mode is rules.Mode.AUDIT

    @property
    def _scopes(self) -> tuple[ConnectionRule | Speaks, ...]:
        return (*self.rules.connections, *(self.rules.speaks if self.offload else ()))

    @functools.cached_property
    def _permits(self) -> Mapping[str | None, set[_Permit]]:
        permits = defaultdict(set)
        for scope in self._scopes:
            permits[scope.peer].add(_permit(scope))
        return permits

    @functools.cached_property
    def _named(self) -> Mapping[str, tuple[_Permit, ...]]:
        """A name gives no service the right to connect to the port."""
        found = {
            service: tuple(sorted(p for p in self._permits[service] if not p.inbound))
            for service in self.rules.names
        }
        return {service: kind for service, kind in found.items() if kind}

    @functools.cached_property
    def named(self) -> Mapping[str, int]:
        """The number of the permits of each service that has DNS names."""
        return {service: r.number_of(kind) for service, kind in self._named.items()}

    @functools.cached_property
    def flows(self) -> frozenset[SwitchFlow]:
        permits, ours = self._permits, p.PROFILE.equals(self.number)
        flows = set(_rules([ours], permits[None]))
        kinds: dict[tuple[_Permit, ...], list[Peer]] = defaultdict(list)
        kinds.update((kind, []) for kind in self._named.values())
        for peer in self.peers:
            kinds[tuple(sorted(set().union(*map(permits.__getitem__, peer))))].append(
                peer
            )
        for kind, peers in kinds.items():
            number = r.number_of(kind)
            flows.update(
                _rules([r.LISTED.equals(1), *r.holds(r.PERMITS, number)], kind)
            )
            found: list[Action] = [*r.loads(r.PERMITS, number), r.LISTED.load(1)]
            if not all(permit.is_read for permit in kind):
                found.append(r.KNOWN.load(1))
            for peer in peers:
                terms = [ours, *r.holds(r.PEER, r.number_of(peer))]
                flows.add(flow(Table.ROLE, priorities.ONLY, terms, found))
        for resolver in self.rules.resolvers:
            flows.update(_lookups(ours, resolver))
        return frozenset(flows)


@functools.lru_cache(maxsize=4096)
def of(text: str, book_id: str | None, offload: bool) -> Profile:
    document = json.loads(text)
    book = r.number_of(book_id) if book_id else r.number_of(text, offload)
    parsed = rules.parse(document, with_book=book_id is not None)
    return Profile(r.number_of(text, book_id, offload), book_id, book, offload, parsed)


def _permit(scope: ConnectionRule | Speaks) -> _Permit:
    is_read = isinstance(scope, Speaks)
    transport = Transport.TCP if is_read else scope.protocol
    ports = scope.port or range(1 << 16)
    inbound = scope.direction is Direction.IN
    return _Permit(is_read, inbound, str(transport or ""), ports[0], ports[-1])


def _rules(whom: list[Term], permits: Iterable[_Permit]) -> Iterator[SwitchFlow]:
    for permit in permits:
        shapes = [*_tracked(permit)]
        for version in r.TYPES:
            for ingress in (0, 1):
                shapes += _segments(permit, version, ingress)
        for shape in shapes:
            yield _rule([*whom, *shape], permit.is_read)


def _lookups(ours: Term, resolver: Network) -> Iterator[SwitchFlow]:
    version = resolver.version
    tcp, udp = (_Permit(False, False, kind, DNS, DNS) for kind in ("tcp", "udp"))
    for ingress in (0, 1):
        whom = [ours, p.INGRESS.equals(ingress), p.ETH_TYPE.equals(r.TYPES[version])]
        whom += r.within(r.REMOTES[ingress][version], resolver)
        for shape in (*_segments(tcp, version, ingress), *_tracked(udp)):
            yield _rule([*whom, *shape], is_read=False)


def _rule(terms: list[Term], is_read: bool) -> SwitchFlow:
    found = r.READ if is_read else r.ALLOWED
    terms = [*terms, r.SPEAKS.equals(is_read)]
    return flow(Table.RULE, priorities.ONLY, terms, [found.load(1)])


def _ports(name: str, permit: _Permit) -> Iterator[list[Term]]:
    for value, mask in split(permit.first, permit.last, 16):
        yield [(name, value, mask)] if mask else []


def _tracked(permit: _Permit) -> Iterator[list[Term]]:
    way = r.INBOUND.equals(permit.inbound)
    if not permit.transport:
        yield [way]
    for number, transport in TRANSPORTS.items():
        if transport == permit.transport and number != TCP:
            for ports in _ports(r.SERVER_PORT.field, permit):
                yield [way, r.PROTOCOL.equals(number), *ports]


def _segments(permit: _Permit, version: int, ingress: int) -> Iterator[list[Term]]:
    """TCP's own flags tell which end opens a connection, so it needs no tracker."""
    if permit.transport not in ("", Transport.TCP):
        return
    kind = [p.ETH_TYPE.equals(r.TYPES[version]), p.IP_PROTO.equals(TCP)]
    kind.append(p.INGRESS.equals(ingress))
    from_client = ingress == permit.inbound
    # Whatever connection the monitor might get a part of, it must get whole.
    if not (from_client or permit.is_read):
        kind.append(r.OPENS.equals(0))
    for ports in _ports("tcp_dst" if from_client else "tcp_src", permit):
        yield [*kind, *ports]
