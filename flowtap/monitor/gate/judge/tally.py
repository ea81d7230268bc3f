"""Count what is seen at a port, between two ticks."""

from typing import Any, Final

from flowtap.model.rules import OBSERVED_CHARACTERS, Observation, Protocol
from flowtap.model.rules.connections import FiveTuple
from flowtap.monitor.gate.judge.guard import Guard
from flowtap.monitor.gate.protocols.findings import Violation
from flowtap.monitor.gate.protocols.requests import Operation

# So many unlike requests are told apart, and so many unlike connections.
OBSERVATIONS: Final = 2048


class _Count:
    def __init__(self) -> None:
        self.times = 0


class Ends:
    """What is seen on the connections with one peer, port and protocol."""

    def __init__(self, flow: FiveTuple, protocol: Protocol | None) -> None:
        self.flow = flow
        self.protocol = protocol
        self.is_current = True
        # By action, target, quirks and violation.
        self.requests: dict[Any, _Count] = {}
        # By violation and the client's port: connections, and what could not be read.
        self.others: dict[tuple[str | None, int | None], int] = {}
        self.lost = 0


class Tally:
    def __init__(self) -> None:
        self._ends: dict[object, Ends] = {}
        self._requests = self._others = 0

    def ends(self, flow: FiveTuple, protocol: Protocol | None) -> Ends:
        """It may be used for as long as it ``is_current``."""
        port = flow.dst_port if flow.has_ports else None
        key = (flow.direction, flow.peer_ip, flow.protocol, port, protocol)
        ends = self._ends.get(key)
        if ends is None:
            ends = Ends(flow, protocol)
            # A scan must leave room for the requests.
            if len(self._ends) < OBSERVATIONS * (4 if protocol else 1):
                self._ends[key] = ends
            else:
                ends.is_current = False
        return ends

    def request(self, ends: Ends, operation: Operation, violation: str | None) -> None:
        target = operation.target
        if len(target) > OBSERVED_CHARACTERS:
            target = target[:OBSERVED_CHARACTERS]
        key: object = (operation.action, target, operation.quirks, violation)
        count = ends.requests.get(key)
        if count is not None:
            count.times += 1
        elif self._requests < OBSERVATIONS:
            self._requests += 1
            count = ends.requests[key] = _Count()
            count.times = 1
        else:
            ends.lost += 1

    def other(
        self, flow: FiveTuple, protocol: Protocol | None, violation: str | None
    ) -> None:
        """A connection or, with ``protocol``, something on it that is unreadable."""
        others = self.ends(flow, protocol).others
        is_older = violation == Violation.UNSEEN and flow.has_ports
        # Only the ports of an older connection tell which end is the server.
        has_room = self._others < OBSERVATIONS
        key = (violation, flow.src_port if is_older and has_room else None)
        self._others += int(is_older)
        others[key] = others.get(key, 0) + 1

    def take(self, now: float, port_id: str, guard: Guard | None) -> list[Observation]:
        taken, self._ends = self._ends, {}
        self._requests = self._others = 0
        observations: list[Observation] = []
        for ends in taken.values():
            ends.is_current = False
            if guard is not None:
                observations += _observations(ends, now, port_id, guard)
            ends.requests, ends.others = {}, {}
        return observations


def _observations(
    ends: Ends, now: float, port_id: str, guard: Guard
) -> list[Observation]:
    flow = ends.flow
    shared: dict[str, Any] = {
        "ts": now,
        "port_id": port_id,
        "service": guard.rules.service,
        "direction": flow.direction.value,
        "peer_address": flow.peer_ip,
        "peer": guard.scopes.peer(flow),
        "transport": flow.transport,
        "port": flow.dst_port if flow.has_ports else None,
        "protocol": ends.protocol.value if ends.protocol else None,
    }
    delivered = shared | {"direction": "in"}
    found = [
        Observation(**shared, violation=violation, source_port=source, count=times)
        for (violation, source), times in ends.others.items()
    ]
    for (action, target, quirks, violation), count in ends.requests.items():
        found.append(
            Observation(
                **(delivered if action == "deliver" else shared),
                action=action,
                target=target,
                quirks=tuple(sorted(map(str, quirks))) if quirks else (),
                violation=violation,
                count=count.times,
            )
        )
    if ends.lost:
        found.append(Observation(**shared, lost=True, count=ends.lost))
    return found
