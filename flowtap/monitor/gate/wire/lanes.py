"""Give each project queues of its own, and an equal share of the time."""

import select
import time
from collections.abc import Callable, Collection
from typing import Final

from flowtap.monitor.gate.wire.backlog import Action, Backlog, Hold
from flowtap.monitor.gate.wire.cache import COPIES, TAGS, Cache, Share
from flowtap.monitor.gate.wire.link import Inlet
from flowtap.monitor.gate.wire.packet import Packet
from flowtap.monitor.gate.wire.quota import Quota

#: How long one project is served at a time. A probe or another project waits so long.
TURN_SECONDS: Final = 0.002
_EVENTS: Final = 64
_COPIES_AT_ONCE: Final = 64

#: Takes a frame, and the time.
Taker = Callable[[Packet, float], None]


class Lane:
    """One project's frames, copies and sockets."""

    def __init__(self, number: int, side: str, share: Share, hold: Hold | None) -> None:
        self.number = number
        self.quota = Quota()
        self.share = share
        self.backlog = None if hold is None else Backlog(hold)
        #: By tag, who takes its frames and who takes the copies of those that passed.
        self.takers: dict[int, tuple[Taker, Taker]] = {}
        #: Seconds of the gate's and Zeek's time, counted from a common start.
        self.used = 0.0
        self.last_served = 0.0
        #: What is done once the frames that are queued now have been read.
        self.afterwards: list[Action] = []
        self._poll = select.epoll()
        self._handlers: dict[int, Action] = {}
        self._frames = Inlet(side, 2 * number)
        self.watch(self._frames.fileno(), self._read_frame)
        self._copies = None if hold is None else Inlet(side, 2 * number + COPIES)
        if self._copies:
            self.watch(self._copies.fileno(), self.read_copies)

    def fileno(self) -> int:
        return self._poll.fileno()

    def watch(self, descriptor: int, handler: Action) -> None:
        self._poll.register(descriptor, select.EPOLLIN)
        self._handlers[descriptor] = handler

    def unwatch(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        del self._handlers[descriptor]

    @property
    def must_wait(self) -> bool:
        return self.backlog is not None and self.backlog.is_full

    def serve(self) -> None:
        began, now = time.monotonic(), time.time()
        self.last_served = ended = began
        for descriptor, _ in self._poll.poll(0, _EVENTS):
            # An earlier handler may have closed it.
            if handler := self._handlers.get(descriptor):
                handler(now)
                ended = time.monotonic()
                if ended - began > TURN_SECONDS or self.must_wait:
                    break
        self.used += ended - began

    def _read_frame(self, now: float) -> None:
        while packet := self._frames.receive():
            if takers := self.takers.get(packet.tag):
                takers[0](packet, now)
            if self.must_wait or time.monotonic() - self.last_served > TURN_SECONDS / 2:
                break
        while self.afterwards:
            self.afterwards.pop()(now)

    def read_copies(self, now: float) -> None:
        for _ in range(_COPIES_AT_ONCE):
            packet = self._copies.receive() if self._copies else None
            if packet is None:
                return
            if takers := self.takers.get(packet.tag):
                takers[1](packet, now)

    def lost(self) -> int:
        """Frames that it or Zeek had no room for, since the last call."""
        lost = self._frames.overflowed()
        if self._copies and self.backlog is not None:
            lost += self._copies.overflowed() + self.backlog.missed
            self.backlog.missed = 0
        return lost

    def close(self) -> None:
        self._poll.close()
        self._frames.close()
        if self._copies:
            self._copies.close()


class Lanes:
    """Serves the lanes and the gate's other descriptors, from one poll."""

    def __init__(self, side: str, cache: Cache) -> None:
        self._side, self._cache = side, cache
        self._poll = select.epoll()
        self._others: dict[int, Callable[[], None]] = {}
        self._by_descriptor: dict[int, Lane] = {}
        self._paused: set[Lane] = set()
        self._floor = 0.0
        self.by_project: dict[str, Lane] = {}
        #: Those that have something for Zeek.
        self.behind: set[Lane] = set()

    def watch(
        self, descriptor: int, handler: Callable[[], None], events: int = select.EPOLLIN
    ) -> None:
        self._poll.register(descriptor, events)
        self._others[descriptor] = handler

    def unwatch(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        del self._others[descriptor]

    def assign(self, projects: Collection[str], hold: Hold | None) -> None:
        for project in [name for name in self.by_project if name not in projects]:
            lane = self.by_project.pop(project)
            self.behind.discard(lane)
            self._paused.discard(lane)
            self._poll.unregister(lane.fileno())
            del self._by_descriptor[lane.fileno()]
            lane.close()
        taken = {lane.number for lane in self.by_project.values()}
        free = (number for number in range(1, TAGS) if number not in taken)
        for project in projects:
            if project not in self.by_project:
                number = next(free)
                lane = Lane(number, self._side, self._cache.lane_share(number), hold)
                self.by_project[project] = self._by_descriptor[lane.fileno()] = lane
                self._poll.register(lane.fileno(), select.EPOLLIN)

    def step(self, seconds: float) -> None:
        """Of the lanes that are ready, serve the one that has had the least."""
        least: Lane | None = None
        watched = len(self._by_descriptor) + len(self._others)
        for descriptor, _ in self._poll.poll(seconds, watched + 1):
            lane = self._by_descriptor.get(descriptor)
            if lane is None:
                if handler := self._others.get(descriptor):
                    handler()
            elif least is None or lane.used < least.used:
                least = lane
        if least is None:
            return
        # Time that a project did not ask for is not saved up.
        floor = least.used = max(least.used, self._floor)
        for waiting in self.behind:
            floor = min(floor, waiting.used)
        self._floor = max(self._floor, floor)
        least.serve()
        if least.backlog is not None:
            self.reconsider(least)

    def reconsider(self, lane: Lane) -> None:
        """Its backlog has changed."""
        if lane.backlog:
            self.behind.add(lane)
        else:
            self.behind.discard(lane)
        if lane.must_wait != (lane in self._paused):
            self._paused ^= {lane}
            self._poll.modify(lane.fileno(), 0 if lane.must_wait else select.EPOLLIN)
