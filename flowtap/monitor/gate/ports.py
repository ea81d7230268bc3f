"""All assigned ports, by tag: their rules, their quotas and Zeek's word on them."""

import functools
import logging
from collections import Counter
from collections.abc import Mapping

from flowtap.model.alert import Severity, Verdict, printable
from flowtap.model.rules import Mode
from flowtap.monitor.gate import judge
from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.batch import Batch, Hold
from flowtap.monitor.gate.connection import Connection
from flowtap.monitor.gate.packet import TCP, UDP, Packet
from flowtap.monitor.gate.port import Port, flow_of
from flowtap.monitor.gate.quota import Quota
from flowtap.monitor.gate.records import Alerts, Record
from flowtap.monitor.gate.table import Table
from flowtap.monitor.gate.zeek import Opaque, Report

LOG = logging.getLogger(__name__)

#: Connections that meet new rules in one turn, besides those that send.
REVIEWS = 256
_MAX_TRACEBACKS = 20
_MAX_REASON = 500


class Ports:
    def __init__(self, quota: Quota, hold: Hold = Hold.JUDGED) -> None:
        self._quota = quota
        self._hold = hold
        self._judge = judge.Judge()
        self._projects: dict[str, Quota] = {}
        self._faults = 0
        self._stale: dict[Port, list[Connection]] = {}
        self.assignments: Mapping[int, Assignment] = {}
        self.by_tag: dict[int, Port] = {}
        self.alerts = Alerts()

    def load(self, assignments: Mapping[int, Assignment], batch: Batch) -> None:
        for tag, old in self.assignments.items():
            new = assignments.get(tag)
            if not new or new.name != old.name:
                gone = self.by_tag.pop(tag).table
                # The tag may be another port's by the time that Zeek answers.
                for connection in gone.connections.values():
                    connection.veto()
                gone.clear(batch.now)
        self.assignments = assignments
        sizes = Counter(assignment.project_id for assignment in assignments.values())
        self._projects = {name: self._projects.get(name, Quota()) for name in sizes}
        for quota in self._projects.values():
            quota.share_of_gate(self._quota, len(sizes))
        for tag, assignment in assignments.items():
            project = self._projects[assignment.project_id]
            if tag not in self.by_tag:
                alert = functools.partial(self.alerts.add, tag, assignment.port_id)
                self.by_tag[tag] = Port(
                    assignment.name, Table(project), self._judge, alert
                )
            port = self.by_tag[tag]
            port.table.quota.share_of_project(project, sizes[assignment.project_id])
            port.has_rules = bool(assignment.rules)
            port.enforcing = any(r.mode is Mode.ENFORCE for r in assignment.rules)
            port.holds = self._hold is Hold.EVERYTHING or not port.has_rules
            port.holds_judged = self._hold is not Hold.REQUESTS
        self._rejudge(batch)

    def _rejudge(self, batch: Batch) -> None:
        ports = {
            a.name: judge.Port(a.project_id, a.rules) for a in self.assignments.values()
        }
        changed = self._judge.assign(ports, batch.now)
        for port in self.by_tag.values():
            if port.name in changed and port.table.connections:
                # Taken from the end. Requests being served justify those of others.
                self._stale[port] = sorted(
                    port.table.connections.values(), key=lambda c: c.judged.is_serving
                )
        self.review(batch)

    def review(self, batch: Batch) -> None:
        """Apply new rules to a few more connections, of each port in turn."""
        for _ in range(REVIEWS):
            if not self._stale:
                return
            port = next(iter(self._stale))
            waiting = self._stale.pop(port)
            port.review(waiting.pop(), batch)
            if waiting:
                self._stale[port] = waiting

    def take(self, port: Port, packet: Packet, batch: Batch) -> None:
        try:
            port.take(packet, batch)
        except Exception:
            # A fault that one tenant's traffic provokes must not stop the others'.
            self._faults += 1
            if self._faults <= _MAX_TRACEBACKS:
                LOG.exception("dropping a frame of port %s after a fault", port.name)
            connection = port.table.connections.get(packet.key)
            if connection and not connection.denied:
                port.refuse(connection, "a fault in the monitor", batch)

    def hear(self, report: Report | Opaque, batch: Batch) -> None:
        port = self.by_tag.get(report.vlan)
        if port is None:
            return
        inner, protocol, client, client_port, server, server_port = report.key
        turned = inner, protocol, server, server_port, client, client_port
        connections = port.table.connections
        if protocol not in (TCP, UDP):
            # Zeek's ports are not the gate's here.
            found = [
                c
                for key, c in connections.items()
                if key[1] == protocol and {key[2], key[4]} == {client, server}
            ]
        else:
            found = [connections[k] for k in {report.key, turned} if k in connections]
        for connection in found:
            if isinstance(report, Opaque):
                connection.opaque |= connection.serial == report.serial
            elif report.drop:
                _drop(port, connection, report.data, batch)
            else:
                connection.witness(report.data)

    def release(self, judged: Batch, batch: Batch) -> None:
        """Zeek has seen all of `judged`. What follows from that goes into `batch`."""
        for held in judged.held:
            if held.connection is None or not (held.lines or held.connection.vetoed):
                batch.passed += held.frames
                continue
            assert held.packet
            port = self.by_tag.get(held.packet.tag)
            if port and port.name == held.connection.judged.port_id:
                batch.passed += port.release(held, batch)

    def observations(self, now: float) -> list[Record]:
        named = {a.name: a for a in self.assignments.values()}
        return [
            {**seen.to_json(), "vlan": whose.vlan_id, "port_id": whose.port_id}
            for seen in self._judge.tick(now)
            if (whose := named.get(seen.port_id))
        ]


def _drop(port: Port, connection: Connection, reason: bytes, batch: Batch) -> None:
    if connection.vetoed:
        return
    connection.veto()
    flow = flow_of(connection.first)
    port.alert(
        judge.Alert(
            ts=batch.now,
            port_id=port.name,
            rule="script",
            severity=Severity.HIGH,
            verdict=Verdict.BLOCKED,
            detail=printable(reason.decode(errors="replace"), _MAX_REASON),
            protocol=flow.transport,
            src_ip=flow.src_ip,
            src_port=flow.src_port if flow.has_ports else None,
            dst_ip=flow.dst_ip,
            dst_port=flow.dst_port if flow.has_ports else None,
        )
    )
    port.end(connection, batch)
