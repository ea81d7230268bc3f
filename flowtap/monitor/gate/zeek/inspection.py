"""Feed Zeek the projects' backlogs fairly, and do what its answers allow or demand."""

import contextlib
import logging
import math
import select
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.records import OWN_LOGS
from flowtap.monitor.gate.wire.backlog import Action, Batch, Hold
from flowtap.monitor.gate.wire.connection import Connection
from flowtap.monitor.gate.wire.lanes import Lane, Lanes
from flowtap.monitor.gate.wire.packet import TCP, UDP, Key
from flowtap.monitor.gate.wire.port import TaggedPort
from flowtap.monitor.gate.wire.ports import Ports
from flowtap.monitor.gate.zeek.process import Done, Drop, Opaque, Zeek, ZeekEnded
from flowtap.monitor.gate.zeek.rests import Rests

LOG = logging.getLogger(__name__)

START_SECONDS = 120
#: Batches that Zeek may owe an answer for. A probe or a quiet project waits for these.
WINDOW = 2
_MAX_PENDING = 1024
_RESTART_SECONDS = 1


class Command(NamedTuple):
    program: str
    scripts: list[str]
    stall_seconds: float


class _Pending(NamedTuple):
    actions: list[Action]
    lane: Lane | None
    sent: float


class Inspection:
    """A Zeek that holds traffic ends the gate when it ends. Any other is restarted."""

    def __init__(
        self, command: Command, directory: Path, lanes: Lanes, ports: Ports
    ) -> None:
        self._command, self._directory = command, directory
        self._lanes, self._ports = lanes, ports
        self._zeek: Zeek | None = None
        self._hello: Done | None = None
        self._pending: deque[_Pending] = deque()
        self._free_at = self._restart_at = 0.0
        # How much longer it may be silent. Only the gate's ticks count, since Zeek is
        # not to blame if the whole machine stood still.
        self._patience = 0.0
        self._rests = Rests()

    def start(self, goes_on: Callable[[], bool]) -> Done | None:
        """Wait for Zeek's first answer, which says what it holds."""
        self._launch()
        while goes_on() and self._hello is None:
            self._lanes.step(0.1)
            self.tick(0.1)
        return self._hello

    def _launch(self) -> None:
        zeek = self._zeek = Zeek(
            self._command.program, self._command.scripts, self._directory
        )
        self._lanes.watch(zeek.answers, self._hear)
        self._lanes.watch(zeek.frames, zeek.flush, select.EPOLLOUT | select.EPOLLET)
        self._patience = START_SECONDS
        self._ask(zeek, Batch())

    def _ask(self, zeek: Zeek, batch: Batch, lane: Lane | None = None) -> None:
        now = time.time()
        self._pending.append(_Pending(batch.actions, lane, now))
        zeek.show(batch.frames, now)

    def when_alive(self, action: Action) -> None:
        """Do it once Zeek has answered, or never if it is far behind."""
        if self._zeek and len(self._pending) < _MAX_PENDING:
            batch = Batch()
            batch.actions.append(action)
            self._ask(self._zeek, batch)

    def feed(self) -> float:
        """Returns the seconds after which a rest ends, and it must be called again."""
        while self._zeek and self._lanes.behind and len(self._pending) < WINDOW:
            waits = {lane: self._wait_of(lane) for lane in self._lanes.behind}
            lane = min(waits, key=lambda each: (waits[each], each.used))
            if waits[lane]:
                return waits[lane]
            assert lane.backlog is not None
            self._ask(self._zeek, lane.backlog.take(), lane)
            self._lanes.reconsider(lane)
        return math.inf

    def _wait_of(self, lane: Lane) -> float:
        if lane.number not in self._rests:
            return 0.0
        with_zeek = [pending.lane for pending in self._pending if pending.lane]
        if lane in with_zeek:
            return math.inf
        return self._rests.left(lane.number, time.monotonic(), is_idle=not with_zeek)

    def _hear(self) -> None:
        assert self._zeek
        now = time.time()
        try:
            for answer in self._zeek.read():
                if isinstance(answer, Done):
                    self._settle(answer, now)
                elif port := self._ports.by_tag.get(answer.vlan):
                    _obey(answer, port, now)
                    self._lanes.reconsider(port.site.lane)
        except ZeekEnded as error:
            self._lose(error)

    def _settle(self, done: Done, now: float) -> None:
        actions, lane, sent = self._pending.popleft()
        self._hello, self._patience = done, self._command.stall_seconds
        if lane:
            # Within bounds, should the clock be set meanwhile.
            took = max(done.at - max(sent, self._free_at), 0)
            self._charge(lane, min(took, self._patience))
        self._free_at = done.at
        for action in actions:
            action(now)

    def _charge(self, lane: Lane, seconds: float) -> None:
        lane.used += seconds
        now = time.monotonic()
        is_alone = all(
            other is lane or now - other.last_served > seconds + 1
            for other in self._lanes.by_project.values()
        )
        self._rests.note(lane.number, seconds, now, is_alone)

    def tick(self, seconds: float) -> None:
        for lane in self._lanes.by_project.values():
            self._lanes.reconsider(lane)
        if self._zeek is None:
            if time.monotonic() >= self._restart_at:
                self._launch()
            return
        self._patience -= seconds
        try:
            self._zeek.check()
            if self._patience < 0:
                raise ZeekEnded("Zeek has not answered for too long")
        except ZeekEnded as error:
            self._lose(error)
            return
        if not self._pending:
            # Zeek's timers and logs move only when it reads.
            self._ask(self._zeek, Batch())

    def _lose(self, error: GateError) -> None:
        if self._hello is None or self._hello.hold is not Hold.NOTHING:
            raise error
        LOG.error("%s; traffic goes on, and Zeek is started again", error)
        self.stop(gently=False)
        self._restart_at = time.monotonic() + _RESTART_SECONDS
        # The next would write over them. This is how the daemon names rotated logs.
        for log in self._directory.glob("*.log"):
            if "@" not in log.stem and log.stem not in OWN_LOGS:
                with contextlib.suppress(OSError):
                    log.rename(log.with_stem(f"{log.stem}@{time.time():.6f}"))

    def stop(self, gently: bool) -> None:
        zeek, self._zeek = self._zeek, None
        if zeek is None:
            return
        self._lanes.unwatch(zeek.answers)
        self._lanes.unwatch(zeek.frames)
        self._pending.clear()
        for lane in self._lanes.by_project.values() if gently else ():
            while lane.backlog:
                zeek.show(lane.backlog.take().frames, time.time())
        zeek.stop(gently)


def _obey(answer: Drop | Opaque, port: TaggedPort, now: float) -> None:
    for connection in _named(answer.key, port.table.connections):
        if isinstance(answer, Drop):
            port.drop(connection, answer.reason, now)
        elif connection.serial == answer.serial:
            connection.make_opaque(now)


def _named(key: Key, connections: dict[Key, Connection]) -> list[Connection]:
    """Zeek's key has the originator in the VM's place."""
    inner, protocol, client, client_port, server, server_port = key
    if protocol in (TCP, UDP):
        turned = inner, protocol, server, server_port, client, client_port
        return [connections[each] for each in {key, turned} if each in connections]
    # Zeek's ports are not the gate's here.
    return [
        connection
        for each, connection in connections.items()
        if each[1] == protocol and {each[2], each[4]} == {client, server}
    ]
