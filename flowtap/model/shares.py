"""Who gives way when several hold more of a bounded store than it has room for."""

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

_K = TypeVar("_K", bound=Hashable)


def surplus(
    held: Mapping[_K, int], most: int, weight: Callable[[_K], int] = lambda _: 1
) -> Counter[_K]:
    """How many things each holder must lose, given how many each has.

    The noisiest pays, so that one compromised service cannot flush out what is known
    about another. Of equals, the first in ``held`` does. Each of a holder's things
    counts ``weight`` times in that.
    """
    heap = [(-n * weight(key), rank, key) for rank, (key, n) in enumerate(held.items())]
    heapq.heapify(heap)
    lost: Counter[_K] = Counter()
    for _ in range(sum(held.values()) - most):
        count, rank, key = heap[0]
        heapq.heapreplace(heap, (count + weight(key), rank, key))
        lost[key] += 1
    return lost
