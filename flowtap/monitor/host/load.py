"""Turn running totals into the figures of a report."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from flowtap.monitor.host.steering import Counts

# An engine that keeps up counts its frames more often than this.
_COUNT_SECONDS = 1.8


class Usage(NamedTuple):
    """The processor seconds of each of the engine's threads, at one time."""

    at: float
    threads: Mapping[int, float]


def cpu_share(before: Usage, after: Usage, cores: float) -> float:
    """An engine is saturated when its limit is reached, or when any one thread is."""
    used = [max(s - before.threads.get(id, 0), 0) for id, s in after.threads.items()]
    if not used or after.at <= before.at:
        return 0.0
    return min(max(sum(used) / cores, *used) / (after.at - before.at), 1.0)


class Totals(NamedTuple):
    at: float
    offered: Counts
    #: Frames lost before they could be counted, and between there and the engine.
    missed: int
    spilled: int
    #: The engine's own count of frames, drops included, and of drops; None while it
    #: is not working. A new run counts from zero.
    engine: tuple[int, int] | None
    run: int
    #: Frames that have left the engine, if they all pass through it.
    handed_on: int = 0


class LoadMeter:
    def __init__(self, first: Totals, buffer_frames: int | None = None) -> None:
        self._last = self._last_counted = first
        self._buffer_frames = buffer_frames
        self._dropping = 0.0

    def rates(
        self, totals: Totals, assignments: Iterable[Mapping[str, Any]]
    ) -> dict[str, Any]:
        old, new, self._last = self._last, totals, totals
        seconds = max(new.at - old.at, 0.001)
        counted = new.offered.packets - old.offered.packets
        missed = max(new.missed - old.missed, 0)
        spilled = min(max(new.spilled - old.spilled, 0), counted)
        drops = missed + spilled + (counted - spilled) * self._share(old, new)
        # The frames that the interface missed are assumed to be like those that it
        # took.
        scale = (counted + missed) / max(counted, 1) / seconds

        def since(source: int | str) -> int:
            before = old.offered.sources.get(source, 0)
            return max(new.offered.sources.get(source, 0) - before, 0)

        ports = {
            a["port_id"]: since(a["vlan_id"])
            if a["vlan_id"]
            else sum(map(since, a["ip_addresses"]))
            for a in assignments
        }
        octets = new.offered.octets - old.offered.octets
        return {
            "packets_per_second": round((counted + missed) / seconds, 2),
            "bits_per_second": round(8 * octets * scale),
            "drops_per_second": round(drops / seconds, 2),
            "ports": {id: round(n * scale, 2) for id, n in ports.items() if n},
        }

    def _share(self, old: Totals, new: Totals) -> float:
        """A busy engine's counts come late and in lumps, but their ratio holds."""
        if new.engine is None:
            self._dropping, self._last_counted = 0.0, new
            return 1.0
        before = old.engine if old.engine and old.run == new.run else (0, 0)
        packets, drops = (n - b for n, b in zip(new.engine, before, strict=True))
        uncounted = new.offered.packets - self._last_counted.offered.packets
        if packets > 0:
            self._dropping, self._last_counted = min(max(drops / packets, 0), 1), new
        elif not uncounted:
            self._last_counted = new
        elif self._buffer_frames and new.at - self._last_counted.at > _COUNT_SECONDS:
            # The engine counts only once it has caught up. What neither fits in its
            # buffer nor has left it was dropped.
            uncounted -= new.handed_on - self._last_counted.handed_on
            if uncounted <= self._buffer_frames:
                return self._dropping
            if left := new.handed_on - old.handed_on:
                return 1 - left / max(new.offered.packets - old.offered.packets, left)
            self._dropping = max(self._dropping, 1 - self._buffer_frames / uncounted)
        return self._dropping
