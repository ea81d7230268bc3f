"""One worker: set up the wire, and serve its lanes, its probes and its files."""

import contextlib
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from flowtap.monitor.gate.assignments import AssignmentsFile
from flowtap.monitor.gate.crew import Seat
from flowtap.monitor.gate.inspectors.base import Spec
from flowtap.monitor.gate.inspectors.staff import Staff
from flowtap.monitor.gate.keys import Keys
from flowtap.monitor.gate.probes import Probes
from flowtap.monitor.gate.records import ALERTS, REQUESTS, Records
from flowtap.monitor.gate.wire.backlog import Hold
from flowtap.monitor.gate.wire.cache import Cache
from flowtap.monitor.gate.wire.lanes import Lanes
from flowtap.monitor.gate.wire.link import Outlet
from flowtap.monitor.gate.wire.ports import Ports
from flowtap.monitor.gate.wire.quota import Quota
from flowtap.monitor.gate.wire.site import Worker
from flowtap.monitor.gate.wire.stack import Stack
from flowtap.monitor.gate.zeek.inspection import Command, Inspection

LOG = logging.getLogger(__name__)

_TICK = 0.1
_TICKS_TO_WRITE = 4
_PROBES_AT_ONCE = 64


class Gate:
    def __init__(
        self,
        *,
        interface: str,
        return_interface: str,
        assignments: Path,
        seat: Seat,
        quota: Quota,
        keys: Path | None,
        inspectors: Sequence[Spec],
        stall_seconds: float,
        undo: contextlib.ExitStack,
    ) -> None:
        self._directory = seat.directory
        self._records = Records(seat.directory)
        self._file = AssignmentsFile(assignments, seat.serves)
        self._entrance, outlet = Outlet(interface), Outlet(return_interface)
        self._entrance.hear_all()
        stack = Stack(interface, seat.number)
        undo.callback(stack.close)
        # Projects that came first may be over their shares when others join.
        flows = 2 * quota.max_connections
        cache = Cache(self._entrance.device, outlet.device, stack, seat.number, flows)
        undo.callback(cache.close)
        self._lanes = Lanes(stack.side, cache)
        staff = Staff(inspectors, self._lanes, stall_seconds)
        undo.callback(staff.close)
        self._worker = Worker(cache, stack, outlet, Keys(keys), staff)
        self._ports = Ports(self._worker, self._lanes, quota)
        self._probes = Probes(stack.side, outlet, seat)
        self._inspection: Inspection | None = None
        self._ticks = 0
        self._running = True

    def stop(self) -> None:
        self._running = False

    def run(self, zeek: Command | None) -> None:
        if zeek is None:
            self._serve()
            return
        self._inspection = Inspection(zeek, self._directory, self._lanes, self._ports)
        try:
            if hello := self._inspection.start(lambda: self._running):
                self._worker.hold = hello.hold
                self._worker.takes_samples = hello.takes_samples
                self._serve()
        finally:
            self._inspection.stop(gently=not self._running)

    def _serve(self) -> None:
        lanes, inspection = self._lanes, self._inspection
        lanes.watch(self._probes.fileno(), self._take_probes)
        LOG.info("the gate is open, %s Zeek", "with" if inspection else "without")
        next_tick = 0.0
        while self._running:
            left = next_tick - time.monotonic()
            if left <= 0:
                self._tick()
                left, next_tick = _TICK, time.monotonic() + _TICK
            if inspection:
                left = min(left, inspection.feed())
            lanes.step(left)
        self._write()

    def _take_probes(self) -> None:
        probes: list[bytes] = []
        while len(probes) < _PROBES_AT_ONCE and (probe := self._probes.receive()):
            probes.append(probe)
        if self._inspection and self._worker.hold is not Hold.NOTHING:
            self._inspection.when_alive(lambda _: self._probes.send(probes))
        else:
            self._probes.send(probes)

    def _tick(self) -> None:
        now = time.time()
        self._entrance.check()
        self._worker.outlet.check()
        self._worker.cache.renew_lease()
        self._worker.keys.refresh()
        self._worker.staff.tick(_TICK)
        assignments = self._file.changed()
        if assignments is not None:
            self._ports.load(assignments, now)
        self._ports.tick(now)
        if self._inspection:
            self._inspection.tick(_TICK)
        if assignments is not None or self._ticks % _TICKS_TO_WRITE == 0:
            self._write()
        self._ticks += 1

    def _write(self) -> None:
        self._records.append(ALERTS, self._ports.alerts.take())
        self._records.append(REQUESTS, self._ports.observations(time.time()))
        self._records.status(self._ports.status())
