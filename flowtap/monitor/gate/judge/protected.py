"""What the connections of one protected port share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from flowtap.model.rules import Observation, Protocol, Rules
from flowtap.monitor.gate.judge import verdicts
from flowtap.monitor.gate.judge.flows import Flow
from flowtap.monitor.gate.judge.guard import Guard
from flowtap.monitor.gate.judge.ledger import Ledger
from flowtap.monitor.gate.judge.verdicts import ALLOW, Verdict
from flowtap.monitor.gate.protocols.budget import Budget, Meter
from flowtap.monitor.gate.protocols.findings import Finding
from flowtap.monitor.gate.protocols.requests import Operation
from flowtap.monitor.gate.protocols.sql.plans import Plans

if TYPE_CHECKING:
    from flowtap.monitor.gate.judge.connection import Connection

# Unlike observations that are kept from one tick to the next.
OBSERVATIONS = 2048

# Direction, peer, transport and port; protocol, action, target and violation.
_Seen = tuple[str, str, str, int | None, str | None, str | None, str | None, str | None]


class Project:
    def __init__(self, project_id: str) -> None:
        self.id = project_id
        self.budget = Budget()
        self.plans = Plans()


class Protected:
    def __init__(self, port_id: str, project: Project) -> None:
        self.id = port_id
        self.project = project
        self.meter = Meter(Budget(project.budget))
        self.guards: Sequence[Guard] = ()
        self.connections: set[Connection] = set()
        self._ledgers: dict[tuple[str, int], Ledger] = {}
        self._seen: Counter[_Seen] = Counter()

    def load(self, all_rules: Sequence[Rules]) -> bool:
        """False if nothing changed. A service keeps its ledger."""
        if list(all_rules) == [guard.rules for guard in self.guards]:
            return False
        old, self._ledgers = self._ledgers, {}
        namesakes: Counter[str] = Counter()
        guards = []
        for rules in all_rules:
            key = (rules.service, namesakes[rules.service])
            namesakes[rules.service] += 1
            self._ledgers[key] = old.pop(key) if key in old else Ledger(self.meter)
            guards.append(Guard(rules, self._ledgers[key], self.meter))
        self.guards = guards
        for ledger in old.values():
            ledger.clear()
        return True

    def advance(self, now: float) -> None:
        self.meter.begin_call(now)
        for guard in self.guards:
            guard.ledger.expire(now)

    def verdict(
        self,
        findings: Sequence[tuple[Guard, Finding]],
        flow: Flow | None,
        request: str = "",
    ) -> Verdict:
        """One alert: that of rules which enforce, if there is such."""
        if not findings:
            return ALLOW
        guard, finding = max(findings, key=lambda pair: pair[0].enforces)
        alert = verdicts.alert(
            finding,
            ts=self.meter.now,
            port_id=self.id,
            blocked=guard.enforces,
            flow=flow,
            service=guard.rules.service,
            peer=next(iter(guard.peers(flow.peer_ip)), None) if flow else None,
            request=request,
        )
        return Verdict(not guard.enforces, (alert,))

    def observe(
        self,
        flow: Flow,
        verdict: Verdict,
        protocol: Protocol | None = None,
        operations: Iterable[Operation | None] = (None,),
    ) -> None:
        for operation in operations:
            action = operation.action if operation else None
            seen = (
                "in" if action == "deliver" else flow.direction.value,
                flow.peer_ip,
                flow.transport,
                flow.dst_port if flow.has_ports else None,
                protocol.value if protocol else None,
                action,
                operation.target[:512] if operation else None,
                verdict.alerts[0].rule if verdict.alerts else None,
            )
            if seen in self._seen or len(self._seen) < OBSERVATIONS:
                self._seen[seen] += 1

    def observations(self) -> Iterator[Observation]:
        seen, self._seen = self._seen, Counter()
        if not self.guards:
            return
        guard = self.guards[0]
        for (direction, address, transport, port, *request), count in seen.items():
            protocol, action, target, violation = request
            yield Observation(
                ts=self.meter.now,
                port_id=self.id,
                service=guard.rules.service,
                direction=direction,
                peer_address=address,
                peer=next(iter(guard.peers(address)), None),
                transport=transport,
                port=port,
                protocol=protocol,
                action=action,
                target=target,
                violation=violation,
                count=count,
            )
