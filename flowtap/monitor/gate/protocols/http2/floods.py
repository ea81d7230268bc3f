"""Refuse the frames that cost a client nothing and a server much."""

from typing import Final

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import OverLimit

#: So many may come at once, and a tenth of that in each further second.
RESETS: Final = 1000
IDLE_FRAMES: Final = 10_000
# gRPC answers data with pings, to measure the path.
_IDLE_FRAMES_FOR_PROGRESS: Final = 8


class _Credit:
    def __init__(self, most: int, meter: Meter) -> None:
        self._most, self._meter = float(most), meter
        self._left, self._at = self._most, meter.now

    def earn(self, amount: float) -> None:
        self._left = min(self._left + amount, self._most)

    def spend(self) -> bool:
        now = self._meter.now
        self.earn(max(now - self._at, 0.0) * self._most / 10)
        self._at = now
        self._left -= 1
        return self._left >= 0


class Floods:
    def __init__(self, meter: Meter) -> None:
        self._resets = _Credit(RESETS, meter)
        self._idle = _Credit(IDLE_FRAMES, meter)

    def answer(self) -> None:
        self._resets.earn(1)

    def reset(self) -> None:
        """Of an unanswered request. A client can also provoke the server into one."""
        if not self._resets.spend():
            raise OverLimit(
                f"over {RESETS} HTTP/2 requests were reset before their answers; "
                "have the client cancel fewer"
            )

    def may_go_on_denying(self) -> bool:
        return self._resets.spend()

    def progress(self) -> None:
        self._idle.earn(_IDLE_FRAMES_FOR_PROGRESS)

    def idle_frame(self) -> None:
        """A ping, a setting, a priority or the like."""
        if not self._idle.spend():
            raise OverLimit(
                f"a flood of over {IDLE_FRAMES} HTTP/2 frames that carry no request; "
                "correct the client"
            )
