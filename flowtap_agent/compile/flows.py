"""OpenFlow flows and actions as plain values, which the compiler builds."""

from collections.abc import Iterable

import msgspec

from flowtap.model.contract import Direction
from flowtap.model.matching.match import Match
from flowtap.sync import Outcome

Term = tuple[str, int, int]
"""A field by its os-ken name, a value and a mask."""


class _Value(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """A node may have 100,000 flows, and dataclasses make and hash them in Python."""


class Bits(_Value, frozen=True):
    """A run of bits in a header field or register."""

    field: str
    width: int
    offset: int = 0

    def equals(self, value: int) -> Term:
        return (self.field, value << self.offset, (1 << self.width) - 1 << self.offset)

    def load(self, value: int) -> "Load":
        return Load(self, value)


class Load(_Value, frozen=True):
    target: Bits
    value: int


class Move(_Value, frozen=True):
    source: Bits
    target: Bits


class Resubmit(_Value, frozen=True):
    """Run a table's actions, then go on with the next action here."""

    table: int


class Output(_Value, frozen=True):
    port: int | Bits
    max_len: int | None = None


class PushVlan(_Value, frozen=True):
    pass


class PopVlan(_Value, frozen=True):
    pass


class Hash(_Value, frozen=True):
    """A hash that is the same in both directions of a connection."""

    target: Bits
    with_ports: bool
    basis: int = 0


class Learn(_Value, frozen=True):
    """Add a flow, which lives for as long as one with this cookie can learn."""

    table: int
    cookie: int
    seconds: int
    same: tuple[Bits, ...]
    """The new flow matches these as they are in the present frame,"""
    fixed: tuple[Load, ...]
    """and these at the given values."""
    then: Load
    limit: int
    succeeded: Bits
    swapped: tuple[tuple[Bits, Bits], ...] = ()
    """The new flow also matches each field of a pair at the other's present value."""


class Clone(_Value, frozen=True):
    """Run actions on a copy of the frame and its registers."""

    actions: tuple["Action", ...]


class Track(_Value, frozen=True):
    """Have the connection tracker look at the frame, and go on in a table."""

    zone: Bits
    table: int
    commits: bool = False


class Commit(_Value, frozen=True):
    """Have the tracker remember the frame's connection, with the mark 1."""

    zone: Bits


class Untrack(_Value, frozen=True):
    """Forget what the tracker said, which Neutron would take for its own zone's."""


class NewPass(_Value, frozen=True):
    """Have the datapath bring a copy to `Table.BATCH`, with fresh limits."""


Action = (
    Load | Move | Resubmit | Output | PushVlan | PopVlan | Hash | Learn | Clone
) | (Track | Commit | Untrack | NewPass)

# OpenFlow 1.3's reserved ports.
TO_IN_PORT = 0xFFFFFFF8
TO_NORMAL = 0xFFFFFFFA
TO_CONTROLLER = 0xFFFFFFFD


class Tally(_Value, frozen=True):
    """What the frames that hit a flow count as."""

    contract_id: str
    direction: Direction
    outcome: Outcome


class SwitchFlow(_Value, frozen=True):
    table: int
    priority: int
    match: Match
    actions: tuple[Action, ...]
    tally: Tally | None = None
    max_kbps: int | None = None
    """Pass the frames through a meter of this flow's own first."""
    counts_frames: bool = False
    """That rate is of frames instead."""
    seconds: int = 0
    """If not 0, the switch removes it so long after it was last written."""

    @property
    def slot(self) -> tuple[int, int, Match]:
        """A switch holds one flow in a slot."""
        return (self.table, self.priority, self.match)


def joined(terms: Iterable[Term]) -> Match:
    """One term for each field. The others are not copied, so flows share them."""
    fields: dict[str, Term] = {}
    for term in terms:
        if old := fields.get(term[0]):
            term = (term[0], old[1] | term[1], old[2] | term[2])
        fields[term[0]] = term
    return tuple(sorted(fields.values()))


def clone(*actions: Action) -> Clone:
    return Clone(actions)
