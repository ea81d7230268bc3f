"""Take health probes in and hand them on, by the interface or between workers."""

import contextlib
import socket

from flowtap.monitor.gate.crew import Seat
from flowtap.monitor.gate.link import Inlet, Outlet

_LARGEST = 1 << 16


class Probes:
    """Each is preceded by its offloads."""

    def __init__(self, interface: str, outlet: Outlet, seat: Seat) -> None:
        self._inlet, self._outlet = Inlet(interface), outlet
        self._before, self._after = seat.before, seat.after

    def fileno(self) -> int:
        return (self._before or self._inlet).fileno()

    def open(self) -> None:
        if self._before is None:
            self._inlet.take_probes()

    def check(self) -> None:
        self._inlet.check()

    def receive(self) -> bytes | None:
        if self._before is None:
            received = self._inlet.receive()
            return received[1] + received[0] if received else None
        try:
            return self._before.recv(_LARGEST, socket.MSG_DONTWAIT)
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
