"""Hand out numbers in rotation, so that a freed one rests as long as it can."""

import functools
import random
from collections.abc import Callable, Container, Iterator, Sequence

_WINDOW = 1024


def free_numbers(
    pool: range, last: int, taken: Callable[[range], Container[int]]
) -> Iterator[int]:
    """One lap of the pool, from after ``last``. ``taken`` is asked in windows."""
    start = last + 1 if last in pool else pool.start
    for stretch in (range(start, pool.stop), range(pool.start, start)):
        for offset in range(0, len(stretch), _WINDOW):
            window = stretch[offset : offset + _WINDOW]
            busy = taken(window)
            yield from (number for number in window if number not in busy)


@functools.lru_cache(maxsize=64)
def shuffled(pool: range, seed: str) -> tuple[int, ...]:
    return tuple(random.Random(seed).sample(pool, len(pool)))


def common_numbers(
    order: Sequence[int], last: int, usual: int | None, taken: Sequence[Container[int]]
) -> tuple[list[int | None], int]:
    """A number that is free for each of several holders, the same one if possible.

    That is ``usual``, or else the next in ``order`` after the index ``last``. Also
    returns the new ``last``. A holder with none free gets None.
    """

    def next_free(holders: Sequence[Container[int]]) -> int | None:
        nonlocal last
        for step in range(1, len(order) + 1):
            index = (last + step) % len(order)
            if not any(order[index] in holder for holder in holders):
                last = index
                return order[index]
        return None

    lacking = [holder for holder in taken if usual is None or usual in holder]
    common = next_free(lacking) if lacking else None
    numbers = [
        usual
        if usual is not None and usual not in holder
        else common or next_free([holder])
        for holder in taken
    ]
    return numbers, last
