"""Give each project a queue of its own, and an equal share of the time."""

import operator
import select
from collections import Counter
from collections.abc import Mapping

from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.batch import Batch
from flowtap.monitor.gate.bypass import Bypass
from flowtap.monitor.gate.link import Inlet

BATCH_FRAMES = 64
BATCH_BYTES = 64 << 10
#: A batch that takes Zeek longer than this is no everyday traffic.
COSTLY_SECONDS = 0.2
#: So many projects get a packet ring. Unlike a queue, it takes its memory while empty.
RINGS = 8


class Lane:
    def __init__(self, inlet: Inlet) -> None:
        self.inlet = inlet
        self.bypass = Bypass()
        #: What was read and judged, and waits until Zeek has room.
        self.batch = Batch(0)
        self.batch_frames = self.batch_bytes = 0
        self.tags: frozenset[int] = frozenset()
        #: Seconds of the gate's and Zeek's time, counted from a common start.
        self.used = 0.0
        self.last_read = self.rests_until = 0.0
        self.costly = False
        self.with_zeek = 0
        #: Since the last count: the frames that were read, by tag, and their bytes.
        self.frames: Counter[int] = Counter()
        self.bytes = 0

    def count(self, tag: int, size: int) -> None:
        self.frames[tag] += 1
        self.bytes += size
        self.batch_frames += 1
        self.batch_bytes += size

    @property
    def full(self) -> bool:
        # A frame that fills a hole shows Zeek all that was behind it.
        size = max(self.batch_bytes, sum(map(len, self.batch.shown)))
        return self.batch_frames >= BATCH_FRAMES or size >= BATCH_BYTES


_used = operator.attrgetter("used")


class Lanes:
    def __init__(self, interface: str) -> None:
        self._interface = interface
        self._ready = select.epoll()
        self._by_project: dict[str, Lane] = {}
        self._by_descriptor: dict[int, Lane] = {}
        self._waiting: set[Lane] = set()
        self._floor = 0.0
        self.packets = self.bytes = self.drops = 0
        self.ports: Counter[str] = Counter()

    def fileno(self) -> int:
        return self._ready.fileno()

    def assign(self, assignments: Mapping[int, Assignment]) -> None:
        tags: dict[str, set[int]] = {}
        for tag, assignment in assignments.items():
            tags.setdefault(assignment.project_id, set()).add(tag)
        for project in self._by_project.keys() - tags.keys():
            self._waiting.discard(self._by_project[project])
            inlet = self._by_project.pop(project).inlet
            del self._by_descriptor[inlet.fileno()]
            self._ready.unregister(inlet)
            inlet.close()
        for project, own in tags.items():
            lane = self._by_project.get(project)
            if lane is None:
                rings = sum(each.inlet.has_ring for each in self._by_project.values())
                inlet = Inlet(self._interface, with_ring=rings < RINGS)
                lane = self._by_project[project] = Lane(inlet)
                self._by_descriptor[lane.inlet.fileno()] = lane
                self._ready.register(lane.inlet, select.EPOLLIN)
            if lane.tags != own:
                lane.tags = frozenset(own)
                lane.inlet.take_tags(own)
        ports = {assignment.port_id for assignment in assignments.values()}
        self.ports = Counter({port: self.ports[port] for port in ports})

    def next_to_read(self) -> Lane | None:
        """Of those with frames waiting, the one that has had the least."""
        ready = []
        for descriptor, events in self._ready.poll(0):
            lane = self._by_descriptor[descriptor]
            if events & select.EPOLLERR:
                lane.inlet.clear_error()
            # An error is reported even for a lane that is not to be read.
            if not lane.full:
                ready.append(lane)
        if not ready:
            return None
        lane = min(ready, key=_used)
        # Time that a project did not ask for is not saved up.
        lane.used = max(lane.used, self._floor)
        least = min((other.used for other in self._waiting), default=lane.used)
        self._floor = max(self._floor, min(lane.used, least))
        return lane

    def was_read(self, lane: Lane, began: float, now: float) -> None:
        lane.used += now - began
        lane.last_read = now
        if not (lane.batch.shown or lane.batch.held):
            lane.batch_frames = lane.batch_bytes = 0
            return
        self._waiting.add(lane)
        if lane.full:
            self._ready.modify(lane.inlet, 0)

    def was_judged(self, lane: Lane, seconds: float, now: float) -> None:
        """Zeek cannot be interrupted, so after a costly batch others get the time."""
        lane.used += seconds
        lane.with_zeek -= 1
        lane.costly = seconds > COSTLY_SECONDS
        others = (other for other in self._by_project.values() if other is not lane)
        if lane.costly and any(now - other.last_read < seconds + 1 for other in others):
            lane.rests_until = now + seconds

    def next_for_zeek(self, now: float) -> tuple[Lane, Batch] | None:
        due = [
            lane
            for lane in self._waiting
            if not lane.costly or (not lane.with_zeek and now >= lane.rests_until)
        ]
        if not due:
            return None
        lane = min(due, key=_used)
        lane.with_zeek += 1
        self._waiting.remove(lane)
        if lane.full:
            self._ready.modify(lane.inlet, select.EPOLLIN)
        batch, lane.batch = lane.batch, Batch(0)
        lane.batch_frames = lane.batch_bytes = 0
        return lane, batch

    def count(self, assignments: Mapping[int, Assignment]) -> None:
        """End all tracks, and update the totals. Lost frames count as the others."""
        for lane in self._by_project.values():
            frames, size = lane.bypass.settle()
            lane.frames += frames
            lane.bytes += size
            read, lost = lane.frames.total(), lane.inlet.overflowed()
            self.packets += read + lost
            self.drops += lost
            if read:
                self.bytes += lane.bytes * (read + lost) // read
                for tag, own in lane.frames.items():
                    self.ports[assignments[tag].port_id] += own * (read + lost) // read
                lane.frames.clear()
                lane.bytes = 0
