"""The flows that tell which service an address is in. A set has flows of its own.

PEER looks at a register, so that one flow serves IP both ways, ARP and neighbour
discovery. But an address that is copied there gets datapath flows to itself, and the
clients of a public server are many. So LOCATE copies only the addresses of a block
that has narrow networks in it.
"""

import functools
import ipaddress
from collections.abc import Collection, Iterable, Iterator, Mapping

from flowtap.model.rules import Network
from flowtap.model.rules.books import Sets
from flowtap.sync import Book
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import Action, Move, Resubmit, SwitchFlow
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.compile.isolation.profile import Peer, Profile
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table

_BLOCK_LENGTHS = {4: 16, 6: 64}

Networks = frozenset[Network]


@functools.lru_cache(maxsize=1 << 15)
def networks(texts: tuple[str, ...]) -> Networks:
    return frozenset(map(ipaddress.ip_network, texts))


def of(profile: Profile, sets: Sets) -> Mapping[Peer, Networks]:
    if profile.book_id is None:
        return profile.inline
    return {peer: networks(sets.get(peer[0], ())) for peer in profile.peers}


def needed(
    profiles: Iterable[Profile], books: Mapping[str, Book]
) -> Iterator[tuple[int, Peer, Networks]]:
    """The sets that these profiles need in the switch, each with its book's number."""
    named: dict[tuple[int, str], dict[Peer, Networks]] = {}
    sets = {id: book.sets for id, book in books.items()}
    for profile in profiles:
        id = profile.book_id or ""
        named.setdefault((profile.book, id), {}).update(of(profile, sets.get(id, {})))
    for (book, id), some in named.items():
        for peer, theirs in (some | _shadows(some, sets.get(id, {}))).items():
            yield book, peer, theirs


def _shadows(named: Mapping[Peer, Networks], sets: Sets) -> dict[Peer, Networks]:
    """The book's other sets that take addresses away from these."""
    wide = frozenset().union(*map(_wide, named.values()))
    others = ((name, networks(sets[name])) for name in (sets if wide else ()))
    return {(name,): theirs for name, theirs in others if _any_within(theirs, wide)}


@functools.lru_cache(maxsize=1 << 15)
def _wide(some: Networks) -> Networks:
    return frozenset(each for each in some if each.prefixlen < each.max_prefixlen)


@functools.lru_cache(maxsize=1 << 15)
def _any_within(some: Networks, wide: Networks) -> bool:
    return any(_is_within(network, wide) for network in some)


def _is_within(network: Network, others: Iterable[Network]) -> bool:
    first = network.network_address
    return any(first in o and network.prefixlen >= o.prefixlen for o in others)


@functools.lru_cache(maxsize=1 << 15)
def _beyond(some: Networks, subnets: Networks) -> frozenset[int]:
    return frozenset(n.version for n in some if not _is_within(n, subnets))


def routed(groups: Collection[Networks], subnets: Networks) -> frozenset[int]:
    """The IP versions in which one of these networks is outside the subnets."""
    return frozenset().union(*(_beyond(some, subnets) for some in groups))


def flows(book: int, peer: Peer, theirs: Networks) -> frozenset[SwitchFlow]:
    ours = r.holds(p.BOOK, book)
    found: list[Action] = [*r.loads(r.PEER, r.number_of(peer)), Resubmit(Table.ROLE)]
    made, blocks = set(), set()
    for network in theirs:
        terms = [*ours, *r.looked_up(network)]
        made.add(flow(Table.PEER, 1 + network.prefixlen, terms, found))
        length = _BLOCK_LENGTHS[network.version]
        if network.prefixlen > length:
            blocks.add(network.supernet(new_prefix=length))
        else:
            made.update(_locate(book, network, found))
    for block in blocks:
        made.update(_locate(book, block, None))
    return frozenset(made)


def _locate(
    book: int, network: Network, found: list[Action] | None
) -> Iterator[SwitchFlow]:
    version = network.version
    priority = priorities.Locate.NETWORK + network.prefixlen + (found is None)
    for ingress, fields in enumerate(r.REMOTES):
        terms = [*r.holds(p.BOOK, book), p.INGRESS.equals(ingress)]
        terms += [p.ETH_TYPE.equals(r.TYPES[version])]
        terms += r.within(fields[version], network)
        look_up: list[Action] = [
            r.SIX.load(version == 6),
            Move(fields[version], r.ADDRESS[version]),
            Resubmit(Table.PEER),
        ]
        yield flow(Table.LOCATE, priority, terms, found or look_up)
