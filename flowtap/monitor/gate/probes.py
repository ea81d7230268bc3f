"""Take health probes in and hand them on, by the interface or between workers."""

import contextlib
import socket

from flowtap.monitor.gate.crew import Seat
from flowtap.monitor.gate.wire.cache import PROBES
from flowtap.monitor.gate.wire.link import Inlet, Outlet

_LARGEST = 1 << 16


class Probes:
    """Each is preceded by its offloads."""

    def __init__(self, side: str, outlet: Outlet, seat: Seat) -> None:
        self._source = seat.before or Inlet(side, PROBES)
        self._outlet, self._after = outlet, seat.after

    def fileno(self) -> int:
        return self._source.fileno()

    def receive(self) -> bytes | None:
        if isinstance(self._source, Inlet):
            packet = self._source.receive()
            return packet.offload + packet.frame if packet else None
        try:
            return self._source.recv(_LARGEST, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None

    def send(self, probes: list[bytes]) -> None:
        if self._after is None:
            self._outlet.send(probes)
            return
        # A worker that takes none should cost probes, and not stop this one.
        with contextlib.suppress(OSError):
            for probe in probes:
                self._after.send(probe, socket.MSG_DONTWAIT)
