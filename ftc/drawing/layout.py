"""Lay a directed graph out in columns, from left to right.

This is Sugiyama's method: break the cycles, give each box a column, lead long
arrows through slots of their own, order each column, and straighten the arrows.
It knows nothing of services or of SVG, and gives the same result each time.

No library serves here. igraph and grandalf are under the GPL. fast-sugiyama knows
neither the sizes of boxes nor bundles, and is several times slower on a large graph.
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_COLUMN_GAP = 44
_SHORTEST_GAP_BETWEEN_BOXES = 70
_BOX_GAP = 14
_LINE_GAP = 7
_SWEEPS = 8


class Size(NamedTuple):
    width: float
    height: float


class Point(NamedTuple):
    x: float
    y: float


class Arrow(NamedTuple):
    tail: str
    head: str
    # Room to keep for a label.
    label: Size | None = None
    # Unlabelled arrows of one bundle that go to one box run together.
    bundle: Hashable = None


class Route(NamedTuple):
    # From tail to head, level at each point. Empty for a box's arrow to itself.
    points: list[Point]
    label: Point | None


class Layout(NamedTuple):
    size: Size
    centres: dict[str, Point]
    # In the order of the arrows.
    routes: list[Route]


@dataclass(eq=False)
class _Slot:
    """A box, a label, or the place where an arrow crosses a column."""

    column: int
    size: Size
    y: float = 0
    left: list["_Slot"] = field(default_factory=list)
    right: list["_Slot"] = field(default_factory=list)


def arrange(boxes: Mapping[str, Size], arrows: Sequence[Arrow]) -> Layout:
    """Where there is a cycle, the later arrow is the one that points back."""
    rank = _ranks(boxes, arrows)
    # Labels get the odd columns.
    step = 2 if any(arrow.label for arrow in arrows) else 1
    slots = {name: _Slot(rank[name] * step, size) for name, size in boxes.items()}
    crossings: dict[Hashable, _Slot] = {}
    paths = [_path(n, arrow, slots, crossings) for n, arrow in enumerate(arrows)]
    count = max((slot.column + 1 for slot in slots.values()), default=0)
    columns: list[list[_Slot]] = [[] for _ in range(count)]
    for slot in (*slots.values(), *crossings.values()):
        columns[slot.column].append(slot)
    _order(columns)
    height = _straighten(columns)

    spans, x = [], 0.0
    for column, following in itertools.pairwise([*columns, []]):
        width = max((slot.size.width for slot in column), default=0)
        spans.append((x, x + width))
        x += width + (_gap(column, step) if following else 0)

    def centre(slot: _Slot) -> Point:
        return Point(sum(spans[slot.column]) / 2, slot.y)

    routes = []
    for arrow, path in zip(arrows, paths, strict=True):
        points = []
        for slot in path:
            left, right = spans[slot.column]
            points += [Point(left, slot.y), Point(right, slot.y)]
        if path:
            first, last = path[0], path[-1]
            points[0] = Point(centre(first).x + first.size.width / 2, first.y)
            points[-1] = Point(centre(last).x - last.size.width / 2, last.y)
        if rank[arrow.tail] > rank[arrow.head]:
            points.reverse()
        label = centre(path[1]) if path and arrow.label else None
        routes.append(Route(points, label))
    return Layout(Size(x, height), {n: centre(s) for n, s in slots.items()}, routes)


def _gap(column: list[_Slot], step: int) -> float:
    """Arrows that must climb far need more room to be told apart."""
    climbs = (abs(slot.y - other.y) for slot in column for other in slot.right)
    least = _COLUMN_GAP if step > 1 else _SHORTEST_GAP_BETWEEN_BOXES
    return max(least, max(climbs, default=0) / 8)


def _ranks(boxes: Mapping[str, Size], arrows: Sequence[Arrow]) -> dict[str, int]:
    after: dict[str, set[str]] = {name: set() for name in boxes}
    before: dict[str, set[str]] = {name: set() for name in boxes}
    # Bit n is set if the box leads to box number n.
    bit = {name: 1 << n for n, name in enumerate(boxes)}
    reach = dict(bit)
    for tail, head, _, _ in arrows:
        if tail == head:
            continue
        if reach[head] & bit[tail]:
            tail, head = head, tail
        after[tail].add(head)
        before[head].add(tail)
        if not reach[tail] & bit[head]:
            for name in boxes:
                if reach[name] & bit[tail]:
                    reach[name] |= reach[head]
    in_order = sorted(boxes, key=lambda name: -reach[name].bit_count())
    rank: dict[str, int] = {}
    for name in in_order:
        rank[name] = max((rank[other] + 1 for other in before[name]), default=0)
    # A box with more arrows out than in makes them shorter by moving right.
    for name in reversed(in_order):
        if len(after[name]) > len(before[name]):
            rank[name] = min(rank[other] for other in after[name]) - 1
    used = {value: n for n, value in enumerate(sorted(set(rank.values())))}
    return {name: used[value] for name, value in rank.items()}


def _path(
    number: int,
    arrow: Arrow,
    slots: Mapping[str, _Slot],
    crossings: dict[Hashable, _Slot],
) -> list[_Slot]:
    """The slots that the arrow passes, from left to right."""
    if arrow.tail == arrow.head:
        return []
    first, last = sorted((slots[arrow.tail], slots[arrow.head]), key=lambda s: s.column)
    path = [first]
    for column in range(first.column + 1, last.column):
        label = arrow.label if len(path) == 1 else None
        shared = arrow.bundle is not None and not label
        owner = (arrow.head, arrow.bundle) if shared else number
        slot = _Slot(column, label or Size(0, 0))
        path.append(crossings.setdefault((owner, column), slot))
    path.append(last)
    for left, right in itertools.pairwise(path):
        if right not in left.right:
            left.right.append(right)
            right.left.append(left)
    return path


def _order(columns: list[list[_Slot]]) -> None:
    """Sweep to and fro, moving each slot to the mean of its neighbours."""
    place = {slot: n / len(c) for c in columns for n, slot in enumerate(c)}
    best = None
    for sweep in range(2 * _SWEEPS):
        for column in columns[:: -1 if sweep % 2 else 1]:
            wanted = {}
            for slot in column:
                near = (slot.right if sweep % 2 else slot.left) or [slot]
                wanted[slot] = statistics.fmean(place[other] for other in near)
            column.sort(key=wanted.__getitem__)
            place |= {slot: (n + 0.5) / len(column) for n, slot in enumerate(column)}
        crossed = sum(_crossed(column, place) for column in columns)
        if best is None or crossed < best[0]:
            best = crossed, [list(column) for column in columns]
    assert best
    columns[:] = best[1]


def _crossed(column: list[_Slot], place: Mapping[_Slot, float]) -> int:
    ends: dict[float, int] = defaultdict(int)
    crossed = 0
    for slot in column:
        mine = [place[other] for other in slot.right]
        crossed += sum(n for end in mine for other, n in ends.items() if other > end)
        for end in mine:
            ends[end] += 1
    return crossed


def _straighten(columns: list[list[_Slot]]) -> float:
    """Set each slot's ``y``, and return the height of it all."""
    for column in columns:
        _pack(column, [0.0] * len(column))
    for sweep in range(4 * _SWEEPS):
        for column in columns[:: -1 if sweep % 2 else 1]:
            near = (slot.left + slot.right or [slot] for slot in column)
            _pack(column, [statistics.median(s.y for s in some) for some in near])
    slots = [slot for column in columns for slot in column]
    top = min((slot.y - slot.size.height / 2 for slot in slots), default=0)
    for slot in slots:
        slot.y -= top
    return max((slot.y + slot.size.height / 2 for slot in slots), default=0)


def _pack(column: list[_Slot], wanted: list[float]) -> None:
    """Come as near to ``wanted`` as order and size allow: pool adjacent violators."""
    offsets = [0.0]
    for upper, lower in itertools.pairwise(column):
        heights = upper.size.height + lower.size.height
        offsets.append(offsets[-1] + heights / 2 + (_BOX_GAP if heights else _LINE_GAP))
    pools: list[tuple[float, int]] = []
    for y, offset in zip(wanted, offsets, strict=False):
        total, count = y - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            more, others = pools.pop()
            total, count = total + more, count + others
        pools.append((total, count))
    levels = (total / count for total, count in pools for _ in range(count))
    for slot, level, offset in zip(column, levels, offsets, strict=False):
        slot.y = level + offset
