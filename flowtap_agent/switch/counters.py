"""Read what became of each contract's frames, and keep it for the server."""

import collections
import itertools
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from flowtap.model.matching.match import Match
from flowtap.sync import Outcome, Reading
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import SwitchFlow, Tally
from flowtap_agent.switch.connection import Switch

Count = tuple[int, int]
"""Packets and bytes."""
Key = tuple[int, int, int]
"""What tells the counted flows of a table apart: priority, contract, direction."""

# Up to this many flows are asked for one by one, rather than the whole table.
_FEW = 16
# os-ken holds a whole answer at once, in about a kilobyte for each flow.
_FLOWS_IN_A_DUMP = 6000
_READINGS_IN_A_CALL = 1000


def read(
    switch: Switch, flows: Collection[SwitchFlow], meters: Mapping[SwitchFlow, int]
) -> dict[Tally, Count]:
    """The counts of those flows that are in the switch."""
    return dict(_plain(switch, flows)) | dict(_metered(switch, flows, meters))


def key(flow: SwitchFlow) -> Key:
    values = {field: value for field, value, _ in flow.match}
    return (
        flow.priority,
        values.get(p.CONTRACT.field, 0),
        values.get(p.INGRESS.field, 0),
    )


def key_in_switch(stats: Any) -> Key:
    return stats.priority, stats.value(p.CONTRACT.field), stats.value(p.INGRESS.field)


def _plain(
    switch: Switch, flows: Collection[SwitchFlow]
) -> Iterator[tuple[Tally, Count]]:
    plain = [flow for flow in flows if flow.tally and not flow.max_kbps]
    tallies = {key(flow): flow.tally for flow in plain}
    few = len(plain) <= _FEW
    for match in [flow.match for flow in plain] if few else _slices(len(plain)):
        for stats in switch.dump(p.Table.DELIVER, match):
            if tally := tallies.get(key_in_switch(stats)):
                yield tally, (stats.packet_count, stats.byte_count)


def _slices(flows: int) -> list[Match]:
    """Matches that divide the table by the last bits of its contracts' numbers."""
    if bits := (flows // _FLOWS_IN_A_DUMP).bit_length():
        last = replace(p.CONTRACT, width=bits)
        return [(last.equals(number),) for number in range(1 << bits)]
    return [()]


def _metered(
    switch: Switch, flows: Collection[SwitchFlow], meters: Mapping[SwitchFlow, int]
) -> Iterator[tuple[Tally, Count]]:
    # A flow's own counters include the frames that its meter dropped.
    metered = [flow for flow in flows if flow.max_kbps and flow in meters]
    stats = switch.meter_stats() if metered else {}
    for flow in metered:
        if flow.tally and (meter := stats.get(meters[flow])):
            band = meter.band_stats[0]
            packets, size = band.packet_band_count, band.byte_band_count
            yield (
                flow.tally,
                (meter.packet_in_count - packets, meter.byte_in_count - size),
            )
            yield _over_rate(flow.tally), (packets, size)


def _over_rate(tally: Tally) -> Tally:
    return replace(tally, outcome=Outcome.RATE_LIMIT)


class Ledger:
    """The readings that the server has yet to get, in the order that it needs.

    The server adds up the differences between readings. So when a counter is
    about to be lost, it must get the last value and then a zero.
    """

    # Bounds the memory that an outage of the server can take.
    _BATCHES = 256

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[Tally, Count] = {}
        self._batches: collections.deque[dict[Tally, Count]] = collections.deque(
            maxlen=self._BATCHES
        )
        self._sending: list[dict[Tally, Count]] = []
        self.totals: collections.Counter[tuple[str, str]] = collections.Counter()
        """Packets by direction and outcome, since this agent started."""

    def record(self, counts: Mapping[Tally, Count]) -> None:
        with self._lock:
            for tally, count in counts.items():
                before = self._latest.get(tally, (0, 0))
                if count == before:
                    continue
                waiting = self._batches[-1].get(tally) if self._batches else (0, 0)
                # Only a higher value of the same run may replace one that waits.
                if waiting is not None and not (0, 0) < waiting < count:
                    self._batches.append({})
                self._batches[-1][tally] = count
                gain = count[0] - before[0] if count > before else count[0]
                self.totals[tally.direction, tally.outcome] += gain
                self._latest[tally] = count
                if count == (0, 0):
                    del self._latest[tally]

    def close(self, counts: Mapping[Tally, Count]) -> None:
        """Record the last values of counters that no longer exist."""
        self.record(counts)
        self.record(dict.fromkeys(counts, (0, 0)))

    def restart(
        self, counts: Mapping[Tally, Count], flows: Collection[SwitchFlow]
    ) -> None:
        """All counters begin anew. The server may have an earlier agent's values."""
        self.record(counts)
        tallies = {flow.tally for flow in flows if flow.tally}
        tallies.update(_over_rate(f.tally) for f in flows if f.tally and f.max_kbps)
        with self._lock:
            if zeros := dict.fromkeys(tallies | self._latest.keys(), (0, 0)):
                self._batches.append(zeros)
            self._latest = {}

    def unsent(self) -> Iterator[list[Reading]]:
        """Yield what waits now. A part counts as sent when the next is asked for."""
        with self._lock:
            self._sending += self._batches
            del self._sending[: -self._BATCHES]
            self._batches.clear()
        while self._sending:
            batch = self._sending[0]
            part = list(itertools.islice(batch, _READINGS_IN_A_CALL))
            if part:
                yield [
                    Reading(t.contract_id, t.direction, t.outcome, *batch[t])
                    for t in part
                ]
            for tally in part:
                del batch[tally]
            if not batch:
                del self._sending[0]
