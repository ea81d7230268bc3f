"""Move frames from the interface, past the judge and Zeek, and back."""

import logging
import select
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

from flowtap.monitor.gate.assignments import AssignmentsFile
from flowtap.monitor.gate.batch import Batch
from flowtap.monitor.gate.crew import Seat
from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.lanes import BATCH_FRAMES, Lane, Lanes
from flowtap.monitor.gate.link import IS_COMPILED, Outlet
from flowtap.monitor.gate.packet import Packet
from flowtap.monitor.gate.ports import Ports
from flowtap.monitor.gate.probes import Probes
from flowtap.monitor.gate.quota import Quota
from flowtap.monitor.gate.records import Records
from flowtap.monitor.gate.zeek import Done, Zeek

LOG = logging.getLogger(__name__)

START_SECONDS = 120
# How long one project is read at a time, and how many batches Zeek may owe an answer
# for. They bound how long a probe or a quiet project waits behind a flood.
TURN_SECONDS = 0.002
WINDOW = 2

_TICK = 0.1
_MAX_PROBES = 1024


class _Pending(NamedTuple):
    batch: Batch
    lane: Lane | None
    sent: float


class Gate:
    def __init__(
        self,
        *,
        interface: str,
        return_interface: str,
        assignments: Path,
        seat: Seat,
        quota: Quota,
        stall_seconds: float,
    ) -> None:
        self._outlet = Outlet(return_interface)
        self._probes = Probes(interface, self._outlet, seat)
        self._lanes = Lanes(interface)
        self._file = AssignmentsFile(assignments, seat.serves)
        self._records = Records(seat.directory)
        self._quota = quota
        self._stall_ticks = stall_seconds / _TICK
        self._pending: deque[_Pending] = deque()
        self._zeek_free_at = 0.0
        self._ticks = self._silent_ticks = self._lost = 0
        self._to_sweep: list[int] = []
        self.running = True

    def run(self, zeek: Zeek) -> None:
        self._zeek = zeek
        hello = self._await_zeek()
        if hello is None:
            return
        self._ports = Ports(self._quota, hello.hold)
        self._probes.open()
        LOG.info("Zeek answers; the gate is open")
        if not IS_COMPILED:
            LOG.warning("installed without a C compiler; bulk transfers will be slower")
        next_tick = 0.0
        while self.running:
            if time.monotonic() >= next_tick:
                self._tick()
                next_tick = time.monotonic() + _TICK
            self._step(next_tick - time.monotonic())
        self._write()

    def _await_zeek(self) -> Done | None:
        self._zeek.show([], time.time())
        deadline = time.monotonic() + START_SECONDS
        while self.running:
            select.select([self._zeek.answers], [], [], _TICK)
            for answer in self._zeek.read():
                if isinstance(answer, Done):
                    return answer
            self._zeek.check()
            if time.monotonic() > deadline:
                raise GateError(f"Zeek did not start within {START_SECONDS} s")
        return None

    def _step(self, timeout: float) -> None:
        zeek, probes, lanes = self._zeek, self._probes.fileno(), self._lanes.fileno()
        watched = [zeek.answers, lanes]
        if len(self._pending) < _MAX_PROBES:
            watched.append(probes)
        writing = [zeek.frames] if zeek.backlog else []
        readable, writable, _ = select.select(watched, writing, [], max(timeout, 0))
        if writable:
            zeek.flush()
        if zeek.answers in readable:
            self._hear()
        if probes in readable:
            self._take_probes()
        if lanes in readable and (lane := self._lanes.next_to_read()):
            self._take_frames(lane)
        while len(self._pending) < WINDOW:
            turn = self._lanes.next_for_zeek(time.monotonic())
            if turn is None:
                break
            self._ask(turn[1], turn[0])

    def _take_probes(self) -> None:
        batch = Batch(time.time())
        while len(batch.probes) < BATCH_FRAMES and (probe := self._probes.receive()):
            batch.probes.append(probe)
        if batch.probes:
            self._ask(batch)

    def _take_frames(self, lane: Lane) -> None:
        batch, began = lane.batch, time.monotonic()
        batch.now = time.time()
        while not lane.full and (received := self._receive(lane)):
            packet = Packet(*received)
            if (tag := packet.tag) in lane.tags:
                lane.count(tag, len(packet.frame))
                self._ports.take(self._ports.by_tag[tag], packet, batch)
                if batch.opaque:
                    lane.bypass.admit(*batch.opaque)
                    batch.opaque = None
            if time.monotonic() - began > TURN_SECONDS:
                break
        self._send_passed(batch)
        self._lanes.was_read(lane, began, time.monotonic())

    def _receive(self, lane: Lane) -> tuple[bytes, bytes] | None:
        if not (lane.bypass.tracks and IS_COMPILED):
            return lane.inlet.receive()
        # Or the frames behind them would overtake them.
        self._send_passed(lane.batch)
        return lane.inlet.relay(lane.bypass.tracks, self._outlet)

    def _send_passed(self, batch: Batch) -> None:
        self._outlet.send(batch.passed)
        batch.passed = []

    def _dispatch(self, batch: Batch) -> None:
        self._outlet.send(batch.passed)
        if batch.shown or batch.held:
            self._ask(batch)

    def _ask(self, batch: Batch, lane: Lane | None = None) -> None:
        self._pending.append(_Pending(batch, lane, time.time()))
        self._zeek.show(batch.shown, batch.now)

    def _hear(self) -> None:
        batch = Batch(time.time())
        for answer in self._zeek.read():
            if isinstance(answer, Done):
                judged, lane, sent = self._pending.popleft()
                if lane:
                    took = answer.at - max(sent, self._zeek_free_at)
                    # Within bounds, should the clock be set meanwhile.
                    took = min(max(took, 0), self._stall_ticks * _TICK)
                    self._lanes.was_judged(lane, took, time.monotonic())
                self._zeek_free_at, self._silent_ticks = answer.at, 0
                self._ports.release(judged, batch)
                self._probes.send(judged.probes)
            else:
                self._ports.hear(answer, batch)
        self._dispatch(batch)

    def _tick(self) -> None:
        batch = Batch(time.time())
        self._zeek.check()
        self._probes.check()
        # Ticks, and not seconds: Zeek is not to blame if the whole machine stood still.
        self._silent_ticks += 1
        if self._silent_ticks > self._stall_ticks:
            seconds = self._stall_ticks * _TICK
            raise GateError(f"Zeek has not answered for {seconds:g} s")
        if not self._pending:
            # Zeek's timers and logs move only when it reads.
            self._ask(Batch(batch.now))
        assignments = self._file.changed()
        if assignments is not None:
            self._count()
            self._ports.load(assignments, batch)
            self._lanes.assign(assignments)
        else:
            self._ports.review(batch)
        self._dispatch(batch)
        self._sweep(batch.now)
        if assignments is not None or self._ticks % 4 == 0:
            self._write()
        self._ticks += 1

    def _sweep(self, now: float) -> None:
        """Expire a part of the ports, so that each has its turn in two seconds."""
        ports = self._ports.by_tag
        if self._ticks % 20 == 0:
            self._to_sweep = list(ports)
        for tag in self._to_sweep[self._ticks % 20 :: 20]:
            if tag in ports:
                ports[tag].table.expire(now)

    def _count(self) -> None:
        self._lanes.count(self._ports.assignments)
        for port in self._ports.by_tag.values():
            self._lost, port.lost = self._lost + port.lost, 0

    def _write(self) -> None:
        self._count()
        lanes, ports, records = self._lanes, self._ports, self._records
        records.append("flowtap_alerts", ports.alerts.take())
        records.append("flowtap_requests", ports.observations(time.time()))
        loaded = [
            {"vlan_id": a.vlan_id, "port_id": a.port_id, "digest": a.digest}
            for _, a in sorted(ports.assignments.items())
        ]
        records.status(
            {
                "loaded": loaded,
                "packets": lanes.packets,
                "bytes": lanes.bytes,
                "drops": lanes.drops + self._lost + self._outlet.lost,
                "ports": lanes.ports,
            }
        )
