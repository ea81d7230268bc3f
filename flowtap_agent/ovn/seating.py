"""Decide where each VM's interface belongs, and its next step there. Pure.

    VM -- tap [br-flowtap] ftf-tap == patch == fti-tap [br-int]

OVN takes the patch for the VM's port. A step is one OVSDB transaction, and all that it
depends on is in OVSDB, so any agent can take the next one.
"""

import enum
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from flowtap.sync import Source

#: Each takes two VLANs, for the time when the front bridge has no flows.
SLOTS = 2047
# The switch chooses ofports under this one by itself.
_FIRST_OFPORT = 0x8000
#: Those from here on are for subports.
FREE_OFPORT = _FIRST_OFPORT + 2 * SLOTS + 1


def device_ofport(slot: int) -> int:
    return _FIRST_OFPORT + slot


def patch_ofport(slot: int) -> int:
    return _FIRST_OFPORT + SLOTS + slot


def slot_of(ofport: int | None, numbering: Callable[[int], int]) -> int | None:
    slot = (ofport or 0) - numbering(0)
    return slot if 1 <= slot <= SLOTS else None


class Need(enum.IntEnum):
    NONE = 0
    OPEN = 1
    """Our flows must see its frames, which pass if the flows are missing."""
    CLOSED = 2
    HELD = 3
    """It must pass no frame, since we may not know all of its contracts."""


class Place(enum.Enum):
    NOWHERE = enum.auto()
    INTEGRATION = enum.auto()
    PARKING = enum.auto()
    FRONT = enum.auto()


class Patch(enum.Enum):
    NONE = enum.auto()
    FRESH = enum.auto()
    """It has just taken the device's place in br-int, and both have the port's id.

    If the device lost that in the same step, OVN would let go of the port for a moment.
    """
    JOINED = enum.auto()
    SPENT = enum.auto()
    """OVN has let go of it, for the device itself or since os-vif plugged that anew."""

    @property
    def is_live(self) -> bool:
        return self in (Patch.FRESH, Patch.JOINED)


@dataclass(frozen=True)
class Seat:
    place: Place = Place.NOWHERE
    slot: int | None = None
    """From 1. It gives the ofports and VLANs on the front bridge."""
    patch: Patch = Patch.NONE
    closed: bool = False
    """Whether it passes no frame while the front bridge has no flows."""
    left: bool = False
    """Its device has gone, and os-vif has not plugged it since.

    os-vif deletes no row that we have moved, so we must. But a soft reboot brings the
    device back with no plug, and so the row stays for a while.
    """


@dataclass(frozen=True)
class Vif:
    """A VM's interface in OVSDB."""

    name: str
    port_id: str
    seat: Seat = Seat()
    ofport: int | None = None
    """None while it has no device."""
    mtu: int | None = None
    is_reserved: bool = False
    """We made the row, for os-vif to find."""
    is_patch: bool = False


def needs(
    sources: Iterable[Source], earlier: Iterable[Source], host: str
) -> dict[str, Need]:
    """By the id of the port that has the device."""
    found: dict[str, Need] = {}
    for versions, may_close in ((earlier, False), (sources, True)):
        for source in versions:
            parents = {each.port_id: each.parent_id for each in source.subports}
            for port_id, need in _needs_of(source, host, may_close):
                owner = parents.get(port_id, port_id)
                found[owner] = max(need, found.get(owner, need))
    return found


def _needs_of(source: Source, host: str, may_close: bool) -> Iterator[tuple[str, Need]]:
    if source.is_on(host):
        closed = may_close and source.is_closed
        yield source.port_id, Need.CLOSED if closed else Need.OPEN
        if source.member and source.member.return_port_id:
            yield source.member.return_port_id, Need.OPEN
    for channel in source.channels:
        if channel.node and channel.node.host == host:
            for port_id in filter(None, (channel.port_id, channel.return_port_id)):
                yield port_id, Need.OPEN


def is_new(vif: Vif, is_known: bool) -> bool:
    """Whether the server must be asked before the port is joined to OVN."""
    seat = vif.seat
    waits = seat.place is not Place.INTEGRATION and seat.patch is Patch.NONE
    return waits and vif.ofport is not None and not (seat.left and is_known)


def as_before(vifs: Iterable[Vif]) -> dict[str, Need]:
    """The needs that leave every port where the last agent put it."""
    return {
        vif.port_id: Need.HELD if vif.seat.closed else Need.OPEN
        for vif in vifs
        if vif.seat.place is Place.FRONT
    }


def arrange(
    vifs: Collection[Vif], wanted: Mapping[str, Need], overdue: Collection[str]
) -> dict[Vif, Seat]:
    """The next seat of each. Those named in `overdue` left long ago."""
    taken = {vif.seat.slot for vif in vifs}
    free = (slot for slot in range(1, SLOTS + 1) if slot not in taken)
    real = {vif.port_id for vif in vifs if not vif.is_reserved}
    # Nova may not know yet that it must park the port. os-vif leaves a row where it is.
    reservations = [
        Vif("tap" + port_id[:11], port_id, is_reserved=True)
        for port_id in sorted(wanted.keys() - {vif.port_id for vif in vifs})
        if wanted[port_id] is Need.CLOSED
    ]
    seats = {}
    for vif in (*vifs, *reservations):
        need = wanted.get(vif.port_id, Need.NONE)
        if vif.is_reserved and vif.port_id in real:
            need = Need.NONE  # The device has another name, as with vhost-user.
        seat = _next(vif, need, vif.name in overdue)
        if seat.place is Place.FRONT:
            slot = vif.seat.slot or next(free, None)
            seat = replace(seat, slot=slot) if slot else vif.seat
        seats[vif] = seat
    return seats


def _next(vif: Vif, need: Need, is_overdue: bool) -> Seat:
    seat = vif.seat
    if seat.patch is not Patch.NONE and seat.place is not Place.FRONT:
        return Seat(seat.place, left=seat.left)
    if vif.ofport is None:
        return _without_device(vif, need, is_overdue)
    if need is Need.HELD:
        return replace(seat, place=Place.FRONT, closed=True)
    if need is not Need.NONE:
        patch = Patch.FRESH if seat.place is Place.INTEGRATION else Patch.JOINED
        return Seat(Place.FRONT, patch=patch, closed=need is Need.CLOSED)
    if seat.patch.is_live:
        return Seat(Place.INTEGRATION, seat.slot, Patch.SPENT)
    return Seat(Place.INTEGRATION)


def _without_device(vif: Vif, need: Need, is_overdue: bool) -> Seat:
    """It has no patch, so that OVN tells Neutron that the port is down."""
    seat = vif.seat
    waiting = functools.partial(Seat, Place.FRONT, closed=True)
    if seat.place is Place.PARKING:
        return seat
    if need >= Need.CLOSED:
        return waiting(left=seat.left or seat.patch.is_live)
    if vif.is_reserved or (need is Need.NONE and seat.left and is_overdue):
        return Seat()
    if seat.place is Place.INTEGRATION:
        return seat
    if need is Need.NONE and seat.closed:
        # If the VM came back, os-vif would leave it in br-int whatever Nova said.
        return waiting(left=True)
    # There its device can come back while no agent runs.
    return Seat(Place.INTEGRATION, left=True)
