"""Give each project a queue of its own, and an equal share of the time."""

import select
from collections import Counter
from collections.abc import Mapping

from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.link import Inlet


class Lane:
    def __init__(self, interface: str) -> None:
        self.inlet = Inlet(interface)
        self.tags: frozenset[int] = frozenset()
        #: Seconds of the gate's and Zeek's time, counted from a common start.
        self.used = 0.0
        #: Since the last count: the frames that were read, by tag, and their bytes.
        self.frames: Counter[int] = Counter()
        self.bytes = 0


class Lanes:
    def __init__(self, interface: str) -> None:
        self._interface = interface
        self._ready = select.epoll()
        self._by_project: dict[str, Lane] = {}
        self._by_descriptor: dict[int, Lane] = {}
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
            inlet = self._by_project.pop(project).inlet
            del self._by_descriptor[inlet.fileno()]
            self._ready.unregister(inlet)
            inlet.close()
        for project, own in tags.items():
            lane = self._by_project.get(project)
            if lane is None:
                lane = self._by_project[project] = Lane(self._interface)
                self._by_descriptor[lane.inlet.fileno()] = lane
                self._ready.register(lane.inlet, select.EPOLLIN)
            if lane.tags != own:
                lane.tags = frozenset(own)
                lane.inlet.take_tags(own)
        ports = {assignment.port_id for assignment in assignments.values()}
        self.ports = Counter({port: self.ports[port] for port in ports})

    def next(self) -> Lane | None:
        """Of those with frames waiting, the one that has had the least."""
        waiting = [self._by_descriptor[fd] for fd, _ in self._ready.poll(0)]
        if not waiting:
            return None
        lane = min(waiting, key=lambda lane: lane.used)
        # Time that a project did not ask for is not saved up.
        self._floor = lane.used = max(lane.used, self._floor)
        return lane

    def count(self, assignments: Mapping[int, Assignment]) -> None:
        """Update the totals. Lost frames count as like those that were read."""
        for lane in self._by_project.values():
            read, lost = lane.frames.total(), lane.inlet.overflowed()
            self.packets += read + lost
            self.drops += lost
            if read:
                self.bytes += lane.bytes * (read + lost) // read
                for tag, frames in lane.frames.items():
                    self.ports[assignments[tag].port_id] += (
                        frames * (read + lost) // read
                    )
                lane.frames.clear()
                lane.bytes = 0
