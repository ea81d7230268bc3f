"""Hand out numbers in rotation, so that a freed one rests as long as it can."""

from collections.abc import Callable, Container, Iterator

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
