"""Sets of addresses and ports as ranges, and as Suricata writes them."""

import ipaddress
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from flowtap.model.rules import Network

T = TypeVar("T", bound=Hashable)

# Addresses are numbers on one line, with IPv6 after IPv4.
_V6 = 2**32
ADDRESSES = (range(_V6), range(_V6 + 1, _V6 + 1 + 2**128))
PORTS = (range(65536),)


def of(network: Network | str) -> range:
    network = ipaddress.ip_network(network)
    first = int(network.network_address) + ADDRESSES[network.version == 6].start
    return range(first, first + network.num_addresses)


def partition(
    whole: Sequence[range], labelled: Iterable[tuple[T, range]]
) -> dict[frozenset[T], list[range]]:
    """Cut ``whole`` into the parts that have the same labels throughout."""
    edges: dict[int, Counter[T]] = {
        edge: Counter() for span in whole for edge in (span.start, span.stop)
    }
    for label, span in labelled:
        edges.setdefault(span.start, Counter())[label] += 1
        edges.setdefault(span.stop, Counter())[label] -= 1
    parts: dict[frozenset[T], list[range]] = {}
    present: Counter[T] = Counter()
    for start, stop in itertools.pairwise(sorted(edges)):
        present += edges[start]
        if any(start in span for span in whole):
            parts.setdefault(frozenset(present), []).append(range(start, stop))
    return parts


def merged(spans: Iterable[range]) -> tuple[range, ...]:
    joined: list[range] = []
    for span in sorted(spans, key=lambda one: one.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return tuple(joined)


def without(whole: Sequence[range], taken: Iterable[range]) -> tuple[range, ...]:
    return merged(partition(whole, ((0, s) for s in taken)).get(frozenset(), ()))


def addresses(spans: Sequence[range], most: int = 16) -> Iterator[str]:
    """As several lists, since a signature's length is limited."""
    return _lists([_ends(span, "-", _address) for span in spans], most)


def ports(spans: Sequence[range]) -> Iterator[str]:
    return _lists([_ends(span, ":", str) for span in spans], 64)


def _address(number: int) -> str:
    if number < _V6:
        return str(ipaddress.IPv4Address(number))
    return ipaddress.IPv6Address(number - ADDRESSES[1].start).exploded


def _ends(span: range, sign: str, write: Callable[[int], str]) -> str:
    return sign.join(map(write, dict.fromkeys((span.start, span.stop - 1))))


def _lists(items: Sequence[str], most: int) -> Iterator[str]:
    for start in range(0, len(items), most):
        yield f"[{','.join(items[start : start + most])}]"
