"""Compare two texts in a bounded time.

They are a tenant's, and some would keep difflib busy for hours.
"""

import difflib
import itertools
from collections import Counter
from collections.abc import Iterator

_STEPS = 2_000_000


class _Matcher(difflib.SequenceMatcher[str]):
    """What it cannot afford to search counts as replaced, which is still true."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new, autojunk=False)
        repeats = Counter(new)
        self._steps = [0, *itertools.accumulate(1 + repeats[line] for line in old)]
        self._left = _STEPS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        steps = self._steps[-1 if ahi is None else ahi] - self._steps[alo]
        if steps > self._left:
            return difflib.Match(alo, blo, 0)
        self._left -= steps
        return super().find_longest_match(alo, ahi, blo, bhi)


def unified(old_text: str, new_text: str) -> Iterator[str]:
    """Lines that start with ``@``, a space, ``-`` or ``+``."""
    old, new = old_text.splitlines(), new_text.splitlines()
    # Blank lines repeat so often that they would use up the steps of a long policy.
    for group in _Matcher(_anchored(old), _anchored(new)).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@"
        for kind, old_start, old_end, new_start, new_end in group:
            if kind == "equal":
                yield from (f" {line}" for line in old[old_start:old_end])
            else:
                yield from (f"-{line}" for line in old[old_start:old_end])
                yield from (f"+{line}" for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    """An empty one goes by the line before it."""
    return f"{min(start + 1, end)},{end - start}"


def _anchored(lines: list[str]) -> list[str]:
    """A blank line goes by the line before it."""
    pairs = itertools.pairwise(["", *lines])
    return [line or f"\n{before}" for before, line in pairs]
