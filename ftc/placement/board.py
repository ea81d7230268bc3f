"""The traffic on each member, as it will be once the moves so far are made.

It is worked out from the ports' rates and layouts, not from the members' totals,
so a move that no report shows yet is not made twice.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from ftc.placement import capacities
from ftc.placement.model import BUCKETS, Layout, Member, Move, PlacedPort, Slice


@dataclass(eq=False, slots=True)
class Piece:
    """All of one port's traffic that one member gets."""

    traffic: "Traffic"
    # None if nobody knows which member the port's node has chosen.
    member_id: str | None
    buckets: tuple[int, ...]
    rate: float


@dataclass(eq=False, slots=True)
class Traffic:
    port: PlacedPort
    # The member that gets it without a ``member_id``, if that is known.
    default: str | None
    hash: str | None
    movable: bool
    pieces: dict[str | None, Piece] = field(default_factory=dict)
    # Whether the pieces' rates are reported ones, rather than shares of the total.
    measured: bool = False
    # Why it is no longer as its contracts have it.
    reason: str = ""
    # How much of it has been taken off overloaded members.
    shed: float = 0

    @property
    def layout(self) -> Layout:
        keepers = (self.default, self.port.layout.member_id, None)
        rest = next(
            (self.pieces[id] for id in keepers if id in self.pieces),
            max(self.pieces.values(), key=lambda piece: len(piece.buckets)),
        )
        slices = sorted(
            (Slice(p.member_id, p.buckets) for p in self.pieces.values() if p != rest),
            key=lambda each: each.buckets,
        )
        return Layout(
            None if rest.member_id == self.default else rest.member_id,
            self.hash if slices else None,
            tuple(slices),
        )


class Board:
    def __init__(self, members: Collection[Member], now: float) -> None:
        self.members = {member.id: member for member in members}
        # Of the members that placement may add to or take from.
        self.capacity = capacities.estimate(members, now)
        self.load: dict[str | None, float] = defaultdict(float)
        # Ordered sets, so that the same input gives the same moves.
        self.pieces: dict[str | None, dict[Piece, None]] = defaultdict(dict)
        self.traffic: list[Traffic] = []
        self._on_host: dict[str | None, list[Member]] = defaultdict(list)
        for member in members:
            if member.host and not member.fault:
                self._on_host[member.host].append(member)
        self._ceiling = 0.0
        # The members, roomiest first. None until it is needed.
        self._heap: list[tuple[float, str]] | None = None

    def local(self, port: PlacedPort) -> list[str]:
        return [member.id for member in self._on_host.get(port.host, ())]

    def put(
        self,
        traffic: Traffic,
        member_id: str | None,
        buckets: tuple[int, ...],
        rate: float,
    ) -> Piece:
        if piece := traffic.pieces.get(member_id):
            piece.buckets = tuple(sorted(piece.buckets + buckets))
            piece.rate += rate
        else:
            piece = traffic.pieces[member_id] = Piece(traffic, member_id, buckets, rate)
            self.pieces[member_id][piece] = None
        self._add(member_id, rate)
        return piece

    def move(self, piece: Piece, to: str | None, count: int = len(BUCKETS)) -> Piece:
        """Move its last ``count`` buckets, taken to carry equal shares of it."""
        traffic, kept = piece.traffic, piece.buckets[:-count]
        moved = piece.buckets[-count:]
        rate = piece.rate * len(moved) / len(piece.buckets)
        self._add(piece.member_id, -rate)
        if kept:
            piece.buckets, piece.rate = kept, piece.rate - rate
        else:
            del traffic.pieces[piece.member_id], self.pieces[piece.member_id][piece]
        return self.put(traffic, to, moved, rate)

    def over(self, member_id: str, share: float) -> float:
        return self.load[member_id] - share * self.capacity[member_id]

    def fill_to(self, share: float) -> None:
        """Set the share of its capacity up to which a member has room."""
        self._ceiling = share
        self._heap = None

    def room(self, member_id: str) -> float:
        return -self.over(member_id, self._ceiling) - self.members[member_id].reserve

    def target(self, port: PlacedPort, rate: float) -> str | None:
        """A member with room for this much: on the port's node, or the roomiest."""
        local = [id for id in self.local(port) if id in self.capacity]
        if local and self.room(best := max(local, key=self.room)) >= rate:
            return best
        if self._heap is None:
            self._heap = sorted((-self.room(id), id) for id in self.capacity)
        heap = self._heap
        while heap and -heap[0][0] != self.room(heap[0][1]):
            heapq.heappop(heap)  # `_add` has pushed its present room.
        return heap[0][1] if heap and -heap[0][0] >= rate else None

    def moves(self) -> Iterator[Move]:
        for traffic in self.traffic:
            port = traffic.port
            if traffic.reason:
                after = traffic.layout
                if after != port.layout or port.untidy:
                    yield Move(port.id, port.layout, after, traffic.reason)

    def _add(self, member_id: str | None, rate: float) -> None:
        self.load[member_id] += rate
        if self._heap is not None and member_id and member_id in self.capacity:
            heapq.heappush(self._heap, (-self.room(member_id), member_id))
