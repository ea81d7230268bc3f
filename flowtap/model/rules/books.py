"""Address books: the addresses of a policy's services, kept apart from the rules.

An address is in one set of a book alone, which is the one whose network around it is
the narrowest.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from flowtap.model.rules.types import Network

#: For each service, its networks as `spelt` writes them.
Sets = Mapping[str, tuple[str, ...]]


#: The key by which an assignment's rules name their book, until they are filled.
BOOK = "book"


def spelt(network: Network) -> str:
    is_host = network.prefixlen == network.max_prefixlen
    return str(network.network_address if is_host else network)


def is_wide(text: str) -> bool:
    return "/" in text


def around(network: Network) -> list[str]:
    """The network and all that contain it, the narrowest first."""
    lengths = range(network.prefixlen, -1, -1)
    return [spelt(network.supernet(new_prefix=length)) for length in lengths]


def peers(document: Mapping[str, Any]) -> set[str]:
    """The services that the JSON form of some rules names as peers."""
    keys = "connections", "speaks", "requests"
    scopes = (scope for key in keys for scope in document.get(key) or ())
    return {scope["peer"] for scope in scopes if scope.get("peer")}


def filled(document: Mapping[str, Any], apart: Sets) -> dict[str, Any]:
    """The rules with their peers' addresses, and their own service's.

    ``apart`` comes from `set_apart`.
    """
    names = sorted(peers(document) | {document["service"]} & apart.keys())
    return {**document, "services": {name: list(apart.get(name, ())) for name in names}}


def filled_from(documents: Iterable[Any], by_book: Mapping[str, Sets]) -> list[Any]:
    """The same, for the rules of an assignment, which may have the key `BOOK`."""
    found = [dict(document) for document in documents]
    return [filled(d, by_book[d.pop(BOOK)]) if BOOK in d else d for d in found]


def filled_assignments(
    assignments: Iterable[Mapping[str, Any]], by_book: Mapping[str, Sets]
) -> list[dict[str, Any]]:
    return [{**a, "rules": filled_from(a["rules"], by_book)} for a in assignments]


def set_apart(sets: Sets) -> Sets:
    """Each set, less the narrower networks of other sets that lie in it."""
    if not any(is_wide(text) for texts in sets.values() for text in texts):
        return sets
    owners = {ipaddress.ip_network(t): name for name in sets for t in sets[name]}
    holes: dict[Network, list[Network]] = {}
    enclosing: list[Network] = []
    for network in sorted(owners, key=ipaddress.get_mixed_type_key):
        while enclosing and network.network_address not in enclosing[-1]:
            enclosing.pop()
        if enclosing and owners[enclosing[-1]] == owners[network]:
            continue
        if enclosing:
            holes[enclosing[-1]].append(network)
        holes[network] = []
        enclosing.append(network)
    found: dict[str, list[str]] = defaultdict(list)
    for network, inside in holes.items():
        found[owners[network]] += map(spelt, without(network, inside))
    return {name: tuple(sorted(found[name])) for name in sets}


def without(network: Network, holes: Collection[Network]) -> Iterable[Network]:
    """The holes are apart, and in ascending order."""
    if not holes:
        return [network]
    address = type(network.network_address)
    starts = [int(network[0]), *(int(hole[-1]) + 1 for hole in holes)]
    ends = [*(int(hole[0]) - 1 for hole in holes), int(network[-1])]
    return [
        piece
        for start, end in zip(starts, ends, strict=True)
        if start <= end
        for piece in ipaddress.summarize_address_range(address(start), address(end))
    ]
