"""All that one port's isolating stage depends on."""

from collections.abc import Mapping
from dataclasses import dataclass

from flowtap.model.rules import Network
from flowtap.sync import Addressing, Book, Isolation
from flowtap_agent.compile.isolation import peers, profile
from flowtap_agent.compile.isolation.profile import Profile


@dataclass(frozen=True)
class Ward:
    profile: Profile
    own: tuple[tuple[str, Network], ...]
    """The MACs and addresses that the port may send from."""
    neighbours: frozenset[Network]
    """What it may discover, besides its peers."""
    is_routed: bool
    has_book: bool
    """False while the book that its rules need is unknown."""


def of(
    isolation: Isolation, mac: str, place: Addressing, books: Mapping[str, Book]
) -> Ward:
    offload = isolation.contract.terms.offload
    shared = profile.of(isolation.rules, isolation.book_id, offload)
    book = books.get(isolation.book_id or "")
    sets, rules = book.sets if book else {}, shared.rules
    resolvers = frozenset(rules.resolvers)
    groups = [*peers.of(shared, sets).values(), resolvers]
    routed = peers.routed(groups, peers.networks(place.subnets))
    if shared.named:
        routed = frozenset({4, 6})
    own = {(each, n) for each, text in place.own for n in peers.networks((text,))}
    if not place.subnets:
        # Neutron knows no address of the port, so it can only be one of its service's.
        theirs = rules.services.get(rules.service, ())
        listed = {*theirs, *peers.networks(sets.get(rules.service, ()))}
        own |= {(mac, network) for network in listed}
    routers = (n for n in peers.networks(place.routers) if n.version in routed)
    return Ward(
        shared,
        tuple(sorted(own, key=str)),
        frozenset({*resolvers, *peers.networks(place.dhcp_servers), *routers}),
        bool(routed) or shared.knows_anyone,
        book is not None or isolation.book_id is None,
    )
