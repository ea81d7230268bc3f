"""All assigned ports, by tag: their rules, their shares and their counts."""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Final

from flowtap.model.rules import Mode
from flowtap.monitor.gate import judge
from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.records import Alerts, Record
from flowtap.monitor.gate.wire.connection import Connection
from flowtap.monitor.gate.wire.lanes import Lane, Lanes
from flowtap.monitor.gate.wire.port import TaggedPort
from flowtap.monitor.gate.wire.quota import Quota
from flowtap.monitor.gate.wire.site import Site, Worker

#: Connections that meet new rules in one tick, besides those that send.
REVIEWS: Final = 256
#: The copies of all projects that may wait for Zeek.
COPY_BYTES: Final = 64 << 20
# Each port is swept once in so many ticks.
_ROUND: Final = 20


class Ports:
    def __init__(self, worker: Worker, lanes: Lanes, quota: Quota) -> None:
        self._worker, self._lanes, self._quota = worker, lanes, quota
        self._assignments: Mapping[int, Assignment] = {}
        self._stale: dict[TaggedPort, list[Connection]] = {}
        self._ticks = 0
        self._to_sweep: list[int] = []
        # The lanes that had a full share in this round of sweeps, and in the last.
        self._crowding: set[Lane] = set()
        self._crowded: set[Lane] = set()
        self._packets = self._bytes = self._drops = 0
        self._packets_by_port: Counter[str] = Counter()
        self.by_tag: dict[int, TaggedPort] = {}
        self.alerts = Alerts()

    def load(self, assignments: Mapping[int, Assignment], now: float) -> None:
        self._count()
        for tag, old in self._assignments.items():
            new = assignments.get(tag)
            if not new or new.name != old.name:
                self._remove(tag, now)
        self._assignments = assignments
        sizes = Counter(assignment.project_id for assignment in assignments.values())
        self._lanes.assign(sizes, self._worker.hold)
        for lane in self._lanes.by_project.values():
            lane.quota.share_of_gate(self._quota, len(sizes))
            lane.share.resize(lane.quota.socket_bytes)
            if lane.backlog is not None:
                lane.backlog.room = COPY_BYTES // len(sizes)
        for tag, assignment in assignments.items():
            site = (self.by_tag.get(tag) or self._add(assignment)).site
            site.quota.share_of_project(site.lane.quota, sizes[assignment.project_id])
            site.tag.share.resize(site.quota.socket_bytes)
            site.has_rules = bool(assignment.rules)
            site.enforcing = any(r.mode is Mode.ENFORCE for r in assignment.rules)
        counted = self._packets_by_port
        self._packets_by_port = Counter(
            {each.port_id: counted[each.port_id] for each in assignments.values()}
        )
        self._rejudge(now)
        # Only now is the end of an inspector that no rule names not a failure.
        self._worker.staff.load(assignments.values())

    def _add(self, assignment: Assignment) -> TaggedPort:
        number, lane = assignment.vlan_id, self._lanes.by_project[assignment.project_id]
        tag = self._worker.cache.tag(number, lane.number)
        alert = functools.partial(self.alerts.add, number, assignment.port_id)
        port = TaggedPort(
            Site(assignment.name, assignment.project_id, tag, lane, self._worker, alert)
        )
        self.by_tag[number] = port
        lane.takers[number] = port.take, port.take_copy
        return port

    def _remove(self, tag: int, now: float) -> None:
        port = self.by_tag.pop(tag)
        port.site.tag.close()
        del port.site.lane.takers[tag]
        port.table.clear(now)
        self._stale.pop(port, None)

    def _rejudge(self, now: float) -> None:
        wanted = {
            a.name: judge.PortRules(a.project_id, a.rules)
            for a in self._assignments.values()
        }
        changed = self._worker.judge.assign(wanted, now)
        for port in self.by_tag.values():
            if port.site.name in changed and port.table.connections:
                port.site.tag.renew()
                # Taken from the end. Requests being served justify those of others.
                self._stale[port] = sorted(
                    port.table.connections.values(), key=lambda c: c.judged.is_serving
                )

    def tick(self, now: float) -> None:
        self._review(now)
        self._worker.do_chores(now)
        self._sweep(now)

    def _review(self, now: float) -> None:
        """Apply new rules to a few more connections, of each port in turn."""
        for _ in range(REVIEWS):
            if not self._stale:
                return
            port = next(iter(self._stale))
            waiting = self._stale.pop(port)
            port.review(waiting.pop(), now)
            if waiting:
                self._stale[port] = waiting

    def _sweep(self, now: float) -> None:
        turn = self._ticks % _ROUND
        self._ticks += 1
        if turn == 0:
            self._to_sweep = list(self.by_tag)
            self._crowded, self._crowding = self._crowding, set()
        for tag in self._to_sweep[turn::_ROUND]:
            if port := self.by_tag.get(tag):
                port.table.expire(now)
                if port.site.lane in self._crowded:
                    port.table.relieve_sockets(now)

    def _count(self) -> None:
        for tag, port in self.by_tag.items():
            packets, size, crowded = port.site.tag.count()
            self._packets += packets
            self._packets_by_port[self._assignments[tag].port_id] += packets
            self._bytes += size
            self._drops += crowded + port.lost
            port.lost = 0
            if crowded:
                self._crowding.add(port.site.lane)
        self._drops += sum(lane.lost() for lane in self._lanes.by_project.values())

    def status(self) -> Record:
        self._count()
        return {
            "loaded": [
                {"vlan_id": tag, "port_id": each.port_id, "digest": each.digest}
                for tag, each in sorted(self._assignments.items())
            ],
            "packets": self._packets,
            "bytes": self._bytes,
            "drops": self._drops + self._worker.outlet.lost,
            "ports": self._packets_by_port,
        }

    def observations(self, now: float) -> list[Record]:
        named = {a.name: a for a in self._assignments.values()}
        return [
            {**seen.to_json(), "vlan": whose.vlan_id, "port_id": whose.port_id}
            for seen in self._worker.judge.tick(now)
            if (whose := named.get(seen.port_id))
        ]
