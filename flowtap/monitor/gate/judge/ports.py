"""The judge of all the ports that are assigned to one member."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flowtap.model.rules import Observation, Rules, leases
from flowtap.model.rules.connections import FiveTuple
from flowtap.monitor.gate.judge.connection import Connection
from flowtap.monitor.gate.judge.protected import Project, Protected
from flowtap.monitor.gate.judge.verdicts import ALLOW, DENY, Verdict
from flowtap.monitor.gate.protocols.findings import Finding, Violation


@dataclass(frozen=True)
class PortRules:
    """All of ``rules`` must allow. With none, everything is allowed."""

    project_id: str
    rules: Sequence[Rules]


class Judge:
    def __init__(self) -> None:
        self._ports: dict[str, Protected] = {}
        self._open: dict[str, set[Connection]] = {}
        self._projects: dict[str, Project] = {}

    def load(
        self, ports: Mapping[str, PortRules], now: float
    ) -> list[tuple[Connection, Verdict]]:
        """Replace the rules of all ports, keeping connections and served requests.

        Gives the open connections that the new rules deny or report. Those of a
        port that is gone, or has another project, are denied without an alert.
        """
        known = [one for each in self._open.values() for one in each]
        gone = {one for port in self._gone(ports) for one in self._open[port.id]}
        self.assign(ports, now)
        reviews = [(one, one.refresh(now)) for one in known if one.is_stale]
        found = [review for review in reviews if review[1] is not ALLOW]
        return [(one, DENY) for one in gone] + found

    def _gone(self, ports: Mapping[str, PortRules]) -> list[Protected]:
        return [
            port
            for port_id, port in self._ports.items()
            if port_id not in ports or ports[port_id].project_id != port.project.id
        ]

    def assign(self, ports: Mapping[str, PortRules], now: float) -> set[str]:
        """Like ``load``, but leave it to the caller to refresh each connection.

        Gives the ports whose rules have changed.
        """
        changed = set()
        for port in self._gone(ports):
            for connection in list(self._open[port.id]):
                connection.deny(now)
            port.load(())
            del self._ports[port.id], self._open[port.id]
        self._projects = {
            name: self._projects.get(name) or Project(name)
            for name in {port.project_id for port in ports.values()}
        }
        judged = len({port.project_id for port in ports.values() if port.rules})
        for project in self._projects.values():
            project.budget.share(judged or 1)
        for port_id, wanted in ports.items():
            if port_id not in self._ports:
                project = self._projects[wanted.project_id]
                self._ports[port_id] = Protected(port_id, project)
                self._open[port_id] = set()
            port = self._ports[port_id]
            port.advance(now)
            if port.load(wanted.rules):
                changed.add(port_id)
        return changed

    def connect(
        self, port_id: str, flow: FiveTuple, now: float, *, seen_start: bool = True
    ) -> tuple[Connection, Verdict]:
        """A new flow of any IP protocol. A denied one needs no ``close``.

        For TCP without its handshake, ``seen_start`` is false and ``flow`` may
        have either end as the client: the rules are tried both ways.
        """
        port = self._ports.get(port_id)
        if port is None:
            stray = Connection(Protected(port_id, Project("")), flow, seen_start, set())
            return stray, stray.deny(now)
        flow.names = port.leases.names(flow.peer_ip, now)
        connection = Connection(port, flow, seen_start, self._open[port_id])
        port.advance(now)
        return connection, connection.review(is_new=True)

    def announce(self, port_id: str, payload: bytes, now: float) -> None:
        """The port's node tells what it has learned from DNS. Raises `ValueError`."""
        if port := self._ports.get(port_id):
            for lease in leases.announced(payload, now):
                port.leases.add(lease)

    def refuse(
        self, port_id: str, reason: str, now: float, flow: FiveTuple | None = None
    ) -> Verdict:
        """A frame that belongs to no connection cannot be analysed."""
        return self._object(port_id, Finding(Violation.PROTOCOL, reason), now, flow)

    def unseen(
        self, port_id: str, reason: str, now: float, flow: FiveTuple | None = None
    ) -> Verdict:
        """A frame belongs to a connection whose start was missed.

        Only the first such since the port's rules started has an alert.
        """
        if flow and (port := self._ports.get(port_id)) and port.guards:
            port.tally.other(flow, None, Violation.UNSEEN.value)
        return self._object(port_id, Finding(Violation.UNSEEN, reason), now, flow)

    def _object(
        self, port_id: str, finding: Finding, now: float, flow: FiveTuple | None
    ) -> Verdict:
        port = self._ports.get(port_id)
        if port is None:
            return DENY
        port.advance(now)
        return port.verdict([(guard, finding) for guard in port.guards], flow)

    def tick(self, now: float) -> list[Observation]:
        """Expire state, and give what was seen since the last call."""
        observations: list[Observation] = []
        for port in self._ports.values():
            port.advance(now)
            observations += port.observations()
        return observations
