"""The records and cells of one program, which it reads while they are written.

A cell is written once, before any record points to it, and a record's rules change in
one word. So the wire never meets half a change. Room is won back by a copy into the
tables of a new program.
"""

from typing import NamedTuple

import numpy as np

from flowtap.edge.compiler import Lists
from flowtap.edge.layout import (
    FIRST_CELL,
    GOLDEN,
    GONE,
    MOST_PROBES,
    NO_RULES,
    RUN,
    Array,
    keys,
)

_FULLEST, _AT_FIRST = 0.8, 0.6
_SPARE_CELLS = 0.12
_FEWEST_SLOTS, _FEWEST_CELLS = 1 << 10, 1 << 17
_RESERVED_CELLS = 2
_MAPPED = keys(["0.0.0.0"])[0]
# A slot's state. A stale one has not been confirmed in this pass.
_FREE, _STALE, _FRESH = range(3)


class Batch(NamedTuple):
    """Addresses, with what their records are to hold."""

    keys: Array
    projects: Array
    digests: Array
    lists: Lists
    """With a word for each address."""


class Size(NamedTuple):
    addresses: int
    cells: int

    def with_room(self) -> tuple[int, int]:
        """The entries of the two maps."""
        slots = max(int(self.addresses / _AT_FIRST), _FEWEST_SLOTS)
        spare = max(int(self.cells * _SPARE_CELLS), _FEWEST_CELLS)
        return slots + MOST_PROBES, self.cells + spare


class Tables:
    def __init__(self, records: Array, cells: Array, seed: int) -> None:
        self.records, self.cells, self.seed = records, cells, seed
        self.slots = len(records) - MOST_PROBES
        self._states = np.zeros(len(records), "u1")
        self._digests = np.zeros(len(records), "i8")
        self._reported = np.zeros(len(records), "u4")
        self._used = Size(0, _RESERVED_CELLS)

    @property
    def nbytes(self) -> int:
        ours = self._states, self._digests, self._reported
        return sum(each.nbytes for each in (self.records, self.cells, *ours))

    def live(self) -> Array:
        """The slots that have an address."""
        return np.flatnonzero(self.records["rules"] & FIRST_CELL)

    def has_room(self, more: Size) -> bool:
        addresses, cells = np.add(self._used, more)
        return bool(addresses <= self.slots * _FULLEST and cells <= len(self.cells))

    def confirm(self, keys: Array, digests: Array) -> Array:
        """Which of these addresses have these rules already."""
        slots = self._find(keys)
        same: Array = (self._digests[slots] == digests) & (self._states[slots] != _FREE)
        self._states[slots[same]] = _FRESH
        return same

    def add_lists(self, lists: Lists) -> Array:
        """Returns their words."""
        start = self._used.cells
        self._used = self._used._replace(cells=start + len(lists.cells))
        self.cells[start : self._used.cells] = lists.cells
        return lists.at(start)

    def put(self, batch: Batch) -> bool:
        """Whether an address is new, or has another project."""
        words, slots = self.add_lists(batch.lists), self._claim(batch.keys)
        is_gone = self.records["rules"][slots] & FIRST_CELL == 0
        moved = slots[is_gone | (self.records["project"][slots] != batch.projects)]
        # What was denied to an address's last owner is not the next one's business.
        self._reported[moved] = self.records["denied"][moved]
        self.records["project"][slots] = batch.projects
        self.records["rules"][slots] = words
        self._digests[slots], self._states[slots] = batch.digests, _FRESH
        return bool(len(moved))

    def remove(self, keys: Array) -> bool:
        """Whether there was any."""
        return self._vacate(self._find(keys))

    def begin_pass(self) -> None:
        np.minimum(self._states, _STALE, out=self._states)

    def end_pass(self) -> bool:
        """Remove what was not put or confirmed since it began."""
        return self._vacate(np.flatnonzero(self._states == _STALE))

    def take_denials(self, most: int) -> tuple[Array, Array]:
        """The records with the most packets denied since the last call, and those."""
        slots = np.flatnonzero(self.records["denied"] != self._reported)
        counts = self.records["denied"][slots] - self._reported[slots]
        chosen = np.argsort(counts)[::-1][:most]
        self._reported[slots[chosen]] += counts[chosen]
        return self.records[slots[chosen]], counts[chosen]

    def contents(self) -> Batch:
        """All that is in use, without the cells that no record needs any more."""
        slots = self.live()
        records = self.records[slots]
        words = records["rules"].copy()
        listed = np.flatnonzero(words != NO_RULES)
        starts = (words[listed] & FIRST_CELL).astype("i8")
        ends = self._ends(starts, ~_is_ipv4(records["address"][listed]))
        # Lists do not overlap, but addresses may share one.
        edges = np.zeros(self._used.cells + 1, "i1")
        edges[starts] = 1
        edges[ends] -= 1
        kept = np.cumsum(edges[:-1], dtype="i1").view(bool)
        moved = np.cumsum(kept, dtype="u4")[starts] - 1
        words[words == NO_RULES] = 0
        words[listed] = words[listed] & ~FIRST_CELL | moved
        lists = Lists(self.cells[: self._used.cells][kept], words)
        return Batch(
            records["address"], records["project"], self._digests[slots], lists
        )

    def take_over(self, old: "Tables", contents: Batch) -> None:
        """Fill these tables, which are empty, with the old ones' `contents`."""
        before, slots = old.live(), self._claim(contents.keys)
        self.records["project"][slots] = contents.projects
        self.records["rules"][slots] = self.add_lists(contents.lists)
        self.records["denied"][slots] = (old.records["denied"] - old._reported)[before]
        self._digests[slots], self._states[slots] = (
            contents.digests,
            old._states[before],
        )

    def _ends(self, starts: Array, is_ipv6: Array) -> Array:
        ends, widths = starts.copy(), np.where(is_ipv6, 3, 1)
        going = np.arange(len(ends))
        while len(going):
            runs = self.cells[ends[going]].view(RUN)
            ends[going] += 1 + widths[going] * runs["count"]
            going = going[runs["is_last"] == 0]
        return ends

    def _vacate(self, slots: Array) -> bool:
        slots = slots[self.records["rules"][slots] & FIRST_CELL != 0]
        self.records["rules"][slots], self._digests[slots] = GONE, 0
        self._reported[slots] = self.records["denied"][slots]
        return bool(len(slots))

    def _find(self, keys: Array) -> Array:
        """The slot of each, or else the free one that would be its."""
        mixed = (keys[:, 0] ^ np.uint64(self.seed)) * GOLDEN
        mixed = (mixed ^ mixed >> 32 ^ keys[:, 1]) * GOLDEN
        mixed = (mixed ^ mixed >> 32) * GOLDEN
        slots = ((mixed >> 32) * np.uint64(self.slots) >> 32).astype("i8")
        return self._probe(keys, slots)

    def _probe(self, keys: Array, slots: Array) -> Array:
        going = np.arange(len(keys))
        while len(going := going[self._states[slots[going]] != _FREE]):
            going = going[self._differ(slots[going], keys[going])]
            slots[going] += 1
        return slots

    def _claim(self, keys: Array) -> Array:
        slots = self._find(keys)
        going = np.flatnonzero(self._states[slots] == _FREE)
        self._used = self._used._replace(addresses=self._used.addresses + len(going))
        while len(going):
            self.records["address"][slots[going]] = keys[going]
            self._states[slots[going]] = _FRESH
            # Of several that wanted one slot, the others go on.
            going = going[self._differ(slots[going], keys[going])]
            slots[going] = self._probe(keys[going], slots[going])
        return slots

    def _differ(self, slots: Array, keys: Array) -> Array:
        held = self.records["address"]
        found: Array = (held[slots, 0] != keys[:, 0]) | (held[slots, 1] != keys[:, 1])
        return found


def _is_ipv4(keys: Array) -> Array:
    found: Array = (keys[:, 0] == 0) & (keys[:, 1] & FIRST_CELL == _MAPPED[1])
    return found
