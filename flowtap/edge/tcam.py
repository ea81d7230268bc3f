"""Size the paper's ternary table, and find how often it really misroutes.

The paper gives the rate at which one line matches wrongly. But a packet is compared
with every line, and the first match wins.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

# With so many hashes for each bit, a line has only wildcards.
_SATURATED = 64


@dataclass(frozen=True)
class Plan:
    chunks: int
    lines: int
    """Those in use."""
    chunks_in_a_line: float
    hashes: int
    papers_rate: float
    wrong_lines: float
    """How many other lines an address of the cloud matches, on average."""
    first_match_wrong: float
    misrouted: float
    """A wrong line may happen to name the right shard."""
    strays_passed: float
    """The share of other addresses that match some line."""
    exact_fits: bool
    """Whether there is a line for each chunk's own prefix, which never errs."""


def plan(addresses: int, chunk: int, lines: int, width: int, shards: int) -> Plan:
    chunks = -(-addresses // chunk)
    used = min(lines, chunks)
    each, fuller = divmod(chunks, used)
    mean = chunks / used
    hashes = max(1, round(width / mean * math.log(2)))
    wrong = first = strays = 0.0
    # An address whose hashes collide has fewer bits, and matches far more lines.
    for bits in range(1, min(hashes, width) + 1):
        chance = math.comb(width, bits) * _onto(bits, bits, hashes) / width**hashes
        rate = (
            (used - fuller) * _covers(bits, width, hashes * each)
            + fuller * _covers(bits, width, hashes * (each + 1))
        ) / used
        wrong += chance * rate * (used - 1)
        first += chance * _is_overtaken(rate, used)
        strays += chance * _any(rate, used)
    return Plan(
        *(chunks, used, mean, hashes),
        papers_rate=(1 - (1 - 1 / width) ** (hashes * mean)) ** hashes,
        wrong_lines=wrong,
        first_match_wrong=first,
        misrouted=first * (1 - 1 / shards),
        strays_passed=strays,
        exact_fits=chunks <= lines,
    )


def _onto(bits: int, width: int, throws: int) -> int:
    """The ways to throw at ``width`` bits and hit each of some ``bits`` of them."""
    terms = (math.comb(bits, n) * (width - n) ** throws for n in range(bits + 1))
    return sum(-term if n % 2 else term for n, term in enumerate(terms))


def _covers(bits: int, width: int, throws: int) -> float:
    if throws > _SATURATED * width:
        return 1
    return float(Fraction(_onto(bits, width, throws), width**throws))


def _any(rate: float, lines: int) -> float:
    return 1 if rate >= 1 else -math.expm1(lines * math.log1p(-rate))


def _is_overtaken(rate: float, lines: int) -> float:
    """The chance of a match before the right line, which may be any."""
    if rate * lines < 1e-6:  # The difference below would be lost in rounding.
        return rate * (lines - 1) / 2
    return 1 - _any(rate, lines) / (rate * lines)
