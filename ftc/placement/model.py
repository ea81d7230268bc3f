"""What placement knows of a monitor, and decides. Rates are in packets a second."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

# In order of preference: conn_hash costs the switch a cached flow a connection.
ADDR_HASH, CONN_HASH = HASHES = ("addr_hash", "conn_hash")
BUCKETS = tuple(range(256))

# Shares of a member's capacity. The gap between the first and the last is the
# hysteresis: what returns to a member leaves it well short of shedding again.
OVERLOADED = 0.9
COMFORTABLE = 0.8
RELAXED = 0.7

STALE_SECONDS = 60
SETTLE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Load:
    """A member's report."""

    reported_at: float
    cpu: float
    offered: float
    drops: float = 0
    ports: Mapping[str, float] = field(default_factory=dict)
    # What earlier reports have shown; see flowtap.capacity.
    capacity: float | None = None

    def is_fresh(self, now: float) -> bool:
        return now - self.reported_at <= STALE_SECONDS


@dataclass(frozen=True, slots=True)
class Member:
    id: str
    host: str | None
    load: Load | None = None
    name: str = ""
    weight: int = 1
    # Why it gets no traffic, such as "is drained".
    fault: str = ""

    # What a `History` adds. Without one, the last report is taken at its word.
    trusted: bool = True
    # How far the demand for it has lately been above the present.
    reserve: float = 0
    watched_long: bool = True
    # False if an overload could still be a passing one.
    pressed: bool = True
    # By what share its load usually differs from one report to the next.
    ripple: float = 0

    @property
    def label(self) -> str:
        return f"{self.name or self.id} on {self.host or 'no node'}"


class Slice(NamedTuple):
    member_id: str | None
    buckets: tuple[int, ...]


class Layout(NamedTuple):
    """Where a port's traffic goes. By default, all to the member on its node."""

    # Gets all that no slice does, and so every frame that is not IP.
    member_id: str | None = None
    hash: str | None = None
    # In the order of their buckets.
    slices: tuple[Slice, ...] = ()


@dataclass(frozen=True, slots=True)
class PlacedPort:
    """A source whose contracts to the monitor placement may change."""

    id: str
    host: str | None
    layout: Layout = field(default_factory=Layout)
    changed_at: float = 0
    # The hashes by which its contracts can be sliced.
    hashes: tuple[str, ...] = HASHES
    # Some of its contracts differ from the layout, or a move was cut short.
    untidy: bool = False
    # Some frames have lost their slice.
    torn: bool = False


class Move(NamedTuple):
    port_id: str
    before: Layout
    after: Layout
    reason: str


@dataclass
class Decision:
    moves: list[Move] = field(default_factory=list)
    # By member id: why it stays overloaded, or is left out.
    notes: dict[str, str] = field(default_factory=dict)
