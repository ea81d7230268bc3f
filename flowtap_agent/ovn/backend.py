"""Move the ports that contracts need onto the front bridge, and back."""

import time
from collections.abc import Callable, Collection

from oslo_log import log as logging

from flowtap_agent.backend import Snapshot
from flowtap_agent.compile.compiler import Program
from flowtap_agent.compile.topology import Bridge
from flowtap_agent.ovn import seating, view
from flowtap_agent.ovn.bridges import FrontBridge
from flowtap_agent.ovn.seating import Need, Seat, Vif
from flowtap_agent.switch.connection import Switch
from flowtap_agent.sync.state import State

LOG = logging.getLogger(__name__)

#: How long a row outlasts its device. A soft reboot takes a few seconds.
GRACE_SECONDS = 30


class OvnBackend:
    def __init__(self, ovsdb: FrontBridge, host: str, state: State) -> None:
        self.ask_server: Callable[[], None] = lambda: None
        self._ovsdb = ovsdb
        self._host = host
        self._state = state
        self._is_stale = True
        self._vifs: list[Vif] = []
        self._asked: set[str] = set()
        # When each row that has lost its device may go, by its name.
        self._deadlines: dict[str, float] = {}
        self._overdue: set[str] = set()
        self._last = Snapshot(Bridge(), {}, ())
        self._moves: dict[Vif, Seat] = {}

    def ports_changed(self) -> None:
        self._is_stale = True

    def hold(self, switch: Switch) -> None:
        """A port that must wait is parked, or has no patch."""

    def take_over(self, switch: Switch) -> None:
        """All that the last agent knew of the ports is in OVSDB."""

    def read(self) -> Snapshot:
        if self._is_stale:
            self._is_stale = False
            self._survey()
        # These are noted first, so that a port that is no longer held has its contracts
        # among the sources.
        held, is_confirmed = self._state.arrivals.held, self._state.confirmed
        sources, earlier = self._state.sources()
        wanted = {} if is_confirmed else seating.as_before(self._vifs)
        wanted |= seating.needs(sources.values(), earlier, self._host)
        wanted |= dict.fromkeys(held, Need.HELD)
        self._overdue = self._due()
        seats = seating.arrange(self._vifs, wanted, self._overdue)
        self._moves = {vif: seat for vif, seat in seats.items() if seat != vif.seat}
        versions = [*earlier, *sources.values()]
        bridge = view.bridge(seats, wanted, versions, self._ovsdb.tunnel())
        self._last = Snapshot(bridge, sources, earlier)
        return self._last

    def _survey(self) -> None:
        self._vifs, arrivals = self._ovsdb.vifs(), self._state.arrivals
        new = {
            vif.port_id
            for vif in self._vifs
            if seating.is_new(vif, self._state.source(vif.port_id) is not None)
        }
        for port_id in self._asked - new:
            arrivals.forget(port_id)
        for port_id in new - self._asked:
            arrivals.ask(port_id, 0, self.ask_server)
        self._asked = new
        deadline = time.monotonic() + GRACE_SECONDS
        self._deadlines = {
            vif.name: self._deadlines.get(vif.name, deadline)
            for vif in self._vifs
            if vif.seat.left
        }

    def _due(self) -> set[str]:
        now = time.monotonic()
        return {name for name, deadline in self._deadlines.items() if deadline <= now}

    def before_flows(self, program: Program) -> None:
        """No port moves before its flows are in."""

    def after_flows(
        self, switch: Switch, program: Program, refused: Collection[object], anew: bool
    ) -> bool:
        bridge, sources, earlier = self._last
        if bridge.tunnel is not None and not (sources or earlier):
            self._ovsdb.remove_tunnel()
        if not self._moves:
            return True
        for vif, seat in self._moves.items():
            LOG.info("%s of port %s: %s", vif.name, vif.port_id, _words(seat))
        self._is_stale = True
        return self._ovsdb.reseat(self._moves)

    def tend(self, program: Program) -> bool:
        return self._due() != self._overdue


def release_all(ovsdb: FrontBridge) -> None:
    """Put every port back into br-int."""
    while True:
        vifs = ovsdb.vifs()
        seats = seating.arrange(vifs, {}, {vif.name for vif in vifs})
        if not (moves := {v: seat for v, seat in seats.items() if seat != v.seat}):
            return
        ovsdb.reseat(moves)


def _words(seat: Seat) -> str:
    flags = ["closed"] * seat.closed + ["its device has gone"] * seat.left
    place, patch = seat.place.name.lower(), seat.patch.name.lower()
    return ", ".join([f"bridge {place}", f"patch {patch}", *flags])
