"""Sets of field values, held so that a wide one costs no more than a narrow one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from flowtap.model import limits

Block = tuple[int, int]
"""A value and a mask: the numbers whose bits under the mask equal the value."""

ANY: Block = (0, 0)


class TooManyMatches(ValueError):
    def __init__(self) -> None:
        super().__init__(
            f"the filter expands to more than the limit of {limits.FILTER_MATCHES:,} "
            "matches; use fewer or rounder values, or several contracts"
        )


def ones(bits: int) -> int:
    return (1 << bits) - 1


def meet(a: Block, b: Block) -> Block | None:
    """The numbers that are in both blocks, if there are any."""
    if (a[0] ^ b[0]) & a[1] & b[1]:
        return None
    return a[0] | b[0], a[1] | b[1]


def meet_all(these: list[Block], those: list[Block]) -> list[Block]:
    if len(these) * len(those) > limits.FILTER_MATCHES:
        raise TooManyMatches
    return sorted({both for a in these for b in those if (both := meet(a, b))})


def split(low: int, high: int, bits: int) -> Iterator[Block]:
    """The fewest prefixes that make up a range."""
    while low <= high:
        size = 1 << (high - low + 1).bit_length() - 1
        if low:
            size = min(size, low & -low)
        yield low, ones(bits) ^ (size - 1)
        low += size


@dataclass(frozen=True)
class Values:
    """Build one with `of`, which gives equal sets of ranges one form."""

    bits: int
    ranges: tuple[tuple[int, int], ...]
    """Inclusive, sorted and apart."""
    patterns: tuple[Block, ...]
    """The blocks that are not ranges, as their masks have holes."""

    @classmethod
    def of(
        cls,
        bits: int,
        numbers: Iterable[int] = (),
        *,
        ranges: Iterable[tuple[int, int]] = (),
        blocks: Iterable[Block] = (),
    ) -> "Values":
        spans = [*ranges, *((number, number) for number in numbers)]
        patterns = set()
        for value, mask in blocks:
            free = ones(bits) ^ mask
            if free & (free + 1):
                patterns.add((value & mask, mask))
            else:
                spans.append((value & mask, value | free))
        merged: list[tuple[int, int]] = []
        for low, high in sorted(spans):
            if merged and low <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(high, merged[-1][1])
            elif low <= high:
                merged.append((low, high))
        return cls(bits, tuple(merged), tuple(sorted(patterns)))

    @classmethod
    def union(cls, parts: list["Values"]) -> "Values":
        return cls.of(
            parts[0].bits,
            ranges=(span for part in parts for span in part.ranges),
            blocks=(block for part in parts for block in part.patterns),
        )

    def __and__(self, other: "Values") -> "Values":
        if self == other:
            return self
        if self.patterns or other.patterns:
            return self.of(self.bits, blocks=meet_all(self.blocks(), other.blocks()))
        return self.of(
            self.bits,
            ranges=(
                (max(a, c), min(b, d))
                for a, b in self.ranges
                for c, d in other.ranges
                if a <= d and c <= b
            ),
        )

    def __bool__(self) -> bool:
        return bool(self.ranges or self.patterns)

    def __contains__(self, number: int) -> bool:
        return any(low <= number <= high for low, high in self.ranges) or any(
            number & mask == value for value, mask in self.patterns
        )

    @property
    def only(self) -> int | None:
        """The value, if there is just one."""
        if len(self.ranges) != 1 or self.patterns:
            return None
        low, high = self.ranges[0]
        return low if low == high else None

    def blocks(self) -> list[Block]:
        blocks = list(self.patterns)
        for low, high in self.ranges:
            blocks += split(low, high, self.bits)
            if len(blocks) > limits.FILTER_MATCHES:
                raise TooManyMatches
        return sorted(blocks)

    def numbers(self) -> list[int]:
        """Every value of a field that takes no masks."""
        if sum(high - low + 1 for low, high in self.ranges) > limits.FILTER_MATCHES:
            raise TooManyMatches
        return [n for low, high in self.ranges for n in range(low, high + 1)]
