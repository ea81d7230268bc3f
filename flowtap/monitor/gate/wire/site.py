"""What the connections of one tag have around them: its rules, its lane, its shares."""

import logging
import socket
from collections.abc import Callable
from typing import Final

from flowtap.model.rules import Direction
from flowtap.monitor.gate import judge
from flowtap.monitor.gate.inspectors.staff import Staff
from flowtap.monitor.gate.keys import Keys
from flowtap.monitor.gate.wire.backlog import Action, Hold
from flowtap.monitor.gate.wire.cache import Cache, Tag
from flowtap.monitor.gate.wire.lanes import Lane
from flowtap.monitor.gate.wire.link import Outlet
from flowtap.monitor.gate.wire.packet import ICMP, ICMPV6, Packet
from flowtap.monitor.gate.wire.quota import Quota
from flowtap.monitor.gate.wire.stack import Stack

LOG: Final = logging.getLogger(__name__)

_MAX_TRACEBACKS: Final = 20


def flow_of(packet: Packet) -> judge.FiveTuple:
    family = socket.AF_INET if len(packet.src) == 4 else socket.AF_INET6
    src_port, dst_port = packet.src_port, packet.dst_port
    if packet.protocol in (ICMP, ICMPV6) and 0 < packet.start <= packet.end:
        src_port, dst_port = packet.frame[packet.transport : packet.transport + 2]
    return judge.FiveTuple(
        Direction.IN if packet.inbound else Direction.OUT,
        packet.protocol,
        socket.inet_ntop(family, packet.src),
        src_port,
        socket.inet_ntop(family, packet.dst),
        dst_port,
    )


class Worker:
    """What all ports of one process share."""

    def __init__(
        self, cache: Cache, stack: Stack, outlet: Outlet, keys: Keys, staff: Staff
    ) -> None:
        self.cache, self.stack, self.outlet = cache, stack, outlet
        self.keys, self.staff = keys, staff
        self.judge = judge.Judge()
        #: None without Zeek.
        self.hold: Hold | None = None
        #: Whether Zeek can do with samples of what no analyzer reads.
        self.takes_samples = False
        #: Each is called on every tick, until it returns True.
        self.chores: list[Callable[[float], bool]] = []
        self._faults = 0

    def do_chores(self, now: float) -> None:
        chores, self.chores = self.chores, []
        left = [chore for chore in chores if not chore(now)]
        self.chores += left

    def report_fault(self, port: str) -> None:
        """A fault that one tenant's traffic provokes must not stop the others'."""
        self._faults += 1
        if self._faults <= _MAX_TRACEBACKS:
            LOG.exception("dropping traffic of port %s after a fault", port)


class Site:
    def __init__(
        self,
        name: str,
        project_id: str,
        tag: Tag,
        lane: Lane,
        worker: Worker,
        alert: Callable[[judge.Alert], None],
    ) -> None:
        self.name, self.tag, self.lane, self.worker = name, tag, lane, worker
        self.project_id, self.alert = project_id, alert
        self.quota = Quota()
        self.has_rules = False
        self.enforcing = False
        #: Called when the readers hold more than the port's or the project's share.
        self.relieve: Action = lambda now: None

    @property
    def has_scripts(self) -> bool:
        """Whether Zeek may drop connections, and so must see every frame."""
        return self.worker.hold is not None and self.worker.hold is not Hold.NOTHING

    @property
    def holds_all(self) -> bool:
        """Whether frames wait for Zeek even under no request rule."""
        return self.has_scripts and (
            self.worker.hold is Hold.EVERYTHING or not self.has_rules
        )

    def log(self, verdict: judge.Verdict) -> bool:
        for alert in verdict.alerts:
            self.alert(alert)
        return verdict.allowed

    def tolerates(self, packet: Packet, reason: str, now: float) -> bool:
        """Report a frame that cannot be analysed."""
        flow = flow_of(packet) if packet.src else None
        return self.log(self.worker.judge.refuse(self.name, reason, now, flow))

    def show(self, frames: list[bytes], now: float) -> None:
        backlog = self.lane.backlog
        if backlog is not None:
            for frame in frames:
                backlog.show(frame, now)

    def in_turn(self, action: Action, now: float) -> None:
        """Do it once Zeek has had its say on what it was shown so far."""
        backlog = self.lane.backlog
        if backlog is not None and self.has_scripts:
            backlog.then(action)
        else:
            action(now)

    def send(self, frames: list[bytes], in_turn: bool, now: float) -> None:
        """Each frame is preceded by its offloads."""
        outlet = self.worker.outlet
        if in_turn:
            self.in_turn(lambda _: outlet.send(frames), now)
        else:
            outlet.send(frames)

    @property
    def is_overdrawn(self) -> bool:
        return self.quota.is_overdrawn or self.lane.quota.is_overdrawn

    def has_room(self, for_stream: bool) -> bool:
        return self.quota.has_room(for_stream) and self.lane.quota.has_room(for_stream)

    def charge(self, connections: int = 0, streams: int = 0, size: int = 0) -> None:
        for quota in (self.quota, self.lane.quota):
            quota.connections += connections
            quota.streams += streams
            quota.reader_bytes += size
