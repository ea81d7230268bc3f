"""Weighted rendezvous hashing: a key goes to the member with the lowest draw.

So a key moves only if its member goes, or if a new member wins it.
"""

import functools
import hashlib
import math
from collections.abc import Iterable


def draw(key: str, member_id: str, weight: int) -> float:
    return _weighted(_chance(key, member_id), weight)


def divide(weights: Iterable[tuple[str, int]], buckets: int) -> list[int]:
    """For each bucket, the index of the member that gets it."""
    draws = [[_weighted(c, w) for c in _chances(id, buckets)] for id, w in weights]
    return [each.index(min(each)) for each in zip(*draws, strict=True)]


def _weighted(chance: float, weight: int) -> float:
    return -math.log(chance) / weight


def _chance(key: str, member_id: str) -> float:
    digest = hashlib.blake2b(f"{key} {member_id}".encode(), digest_size=6).digest()
    return (int.from_bytes(digest) + 0.5) / 2**48


@functools.lru_cache(maxsize=256)
def _chances(member_id: str, count: int) -> list[float]:
    """Evenly spaced and shuffled, which keeps the shares nearer to the weights."""
    order = sorted(range(count), key=lambda rank: _chance(str(rank), member_id))
    return [(rank + 0.5) / count for rank in order]
