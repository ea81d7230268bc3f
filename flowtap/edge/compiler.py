"""Compile lists of packed rules into the cells that the wire searches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowtap.edge.layout import FIRST_CELL, GOLDEN, NO_RULES, RUN, Array

# `flowtap.edge_sync.RULE`
_RULE = np.dtype(
    [
        *(("high", "<u8"), ("low", "<u8"), ("first", "<u2"), ("last", "<u2")),
        *(("protocol", "u1"), ("length", "u1"), ("blocks", "u1"), ("unused", "u1")),
    ]
)


class Lists(NamedTuple):
    cells: Array
    words: Array
    """For each list, a record's ``rules`` if the cells lay at 0. It is 0 if empty."""

    def at(self, start: int) -> Array:
        return np.where(self.words, self.words + np.uint64(start), NO_RULES)


def compile_lists(lists: Sequence[bytes], is_ipv6: bool) -> Lists:
    rules = np.frombuffer(b"".join(lists), _RULE)
    words = np.zeros(len(lists), "u8")
    if not len(rules):
        return Lists(np.zeros(0, "u8"), words)
    sizes = np.fromiter(map(len, lists), "i8", len(lists)) // _RULE.itemsize
    owners = np.repeat(np.arange(len(lists)), sizes)
    # In a list, blocks come first, and then the widest sources.
    runs = (owners << 1 | 1 - rules["blocks"]) << 16
    runs |= rules["length"].astype("i8") << 8 | rules["protocol"]
    ports = rules["first"].astype("u8") << 16
    keys = [ports, rules["low"], rules["high"]] if is_ipv6 else [rules["high"] | ports]
    order = np.lexsort([*keys, runs])
    runs, ports, high, low = (
        each[order] for each in (runs, ports, rules["high"], rules["low"])
    )

    # The wire reads only the last range that begins early enough, so each must reach
    # as far as any earlier one of its source.
    opens_run = _changes(runs)
    sources = np.cumsum(opens_run | _changes(high) | _changes(low), dtype="u8")
    ports |= np.maximum.accumulate(sources << 16 | rules["last"][order]) & 0xFFFF

    entry = (high, low, ports) if is_ipv6 else (high | ports,)
    places = len(entry) * np.arange(len(rules)) + np.cumsum(opens_run)
    cells = np.empty(places[-1] + len(entry), "u8")
    for offset, column in enumerate(entry):
        cells[places + offset] = column
    firsts = np.flatnonzero(opens_run)
    heads = np.empty(len(firsts), RUN)
    for name in ("protocol", "length", "blocks"):
        heads[name] = rules[name][order[firsts]]
    heads["count"] = np.diff(firsts, append=len(rules))
    heads["is_last"] = np.roll(_changes(owners[firsts]), -1)
    cells[places[firsts] - 1] = heads.view("u8")

    starts = np.flatnonzero(_changes(owners))
    filters = np.bitwise_or.reduceat(_bloom_bits(rules, is_ipv6), starts)
    words[owners[starts]] = filters << 32 | (places[starts] - 1).astype("u8")
    return Lists(cells, words)


def _changes(values: Array) -> Array:
    return np.concatenate([[True], values[1:] != values[:-1]])


def _bloom_bits(rules: Array, is_ipv6: bool) -> Array:
    """The filter knows a source by its /24 or /48. A wider one sets every bit."""
    known = 48 if is_ipv6 else 24
    mixed = (rules["high"] >> 64 - known) * GOLDEN
    one = np.uint64(1)
    bits = one << (mixed >> 59) | one << (mixed >> 54 & 31)
    return np.where(rules["length"] >= known, bits, FIRST_CELL)
