"""What the connections of one protected port share."""

from collections import Counter
from collections.abc import Sequence

from flowtap.model.rules import Observation, Rules
from flowtap.model.rules.connections import FiveTuple
from flowtap.model.rules.leases import Leases
from flowtap.monitor.gate.judge import verdicts
from flowtap.monitor.gate.judge.guard import Guard
from flowtap.monitor.gate.judge.ledger import Ledger
from flowtap.monitor.gate.judge.tally import Tally
from flowtap.monitor.gate.judge.verdicts import ALLOW, DENY, Verdict
from flowtap.monitor.gate.protocols.budget import Budget, Meter
from flowtap.monitor.gate.protocols.findings import Finding, Violation
from flowtap.monitor.gate.protocols.mysql.threads import Open
from flowtap.monitor.gate.protocols.sql.plans import Plans


class Project:
    def __init__(self, project_id: str) -> None:
        self.id = project_id
        self.budget = Budget()
        self.plans = Plans()
        self.threads: Open = set()


class Protected:
    def __init__(self, port_id: str, project: Project) -> None:
        self.id = port_id
        self.project = project
        self.meter = Meter(Budget(project.budget))
        self.guards: list[Guard] = []
        self.tally = Tally()
        self.leases = Leases()
        self._ledgers: dict[tuple[str, int], Ledger] = {}
        self._has_told_unseen = False

    def load(self, all_rules: Sequence[Rules]) -> bool:
        """False if nothing changed. A service keeps its ledger."""
        before = [guard.rules for guard in self.guards]
        if list(all_rules) == before:
            return False
        if _what_is_read(all_rules) != _what_is_read(before):
            self._has_told_unseen = False
        old, self._ledgers = self._ledgers, {}
        namesakes: Counter[str] = Counter()
        guards = []
        for rules in all_rules:
            key = (rules.service, namesakes[rules.service])
            namesakes[rules.service] += 1
            self._ledgers[key] = old.pop(key) if key in old else Ledger(self.meter)
            guards.append(Guard(rules, self._ledgers[key], self.meter, self.leases))
        self.guards = guards
        for ledger in old.values():
            ledger.clear()
        return True

    def guard_of(self, ledger: Ledger) -> Guard | None:
        for guard in self.guards:
            if guard.ledger is ledger:
                return guard
        return None

    def advance(self, now: float) -> None:
        self.meter.begin_call(now)
        for guard in self.guards:
            guard.ledger.expire(now)

    def verdict(
        self,
        findings: list[tuple[Guard, Finding]],
        flow: FiveTuple | None,
        request: str = "",
        may_block: bool = True,
    ) -> Verdict:
        """One alert: that of rules which enforce, if there is such."""
        if not findings:
            return ALLOW
        guard, finding = max(findings, key=lambda pair: pair[0].enforces)
        if finding.violation is Violation.UNSEEN:
            # A policy's start makes every open connection such a one.
            if self._has_told_unseen:
                return DENY if guard.enforces else ALLOW
            self._has_told_unseen = True
        alert = verdicts.alert(
            finding,
            ts=self.meter.now,
            port_id=self.id,
            blocked=guard.enforces and may_block,
            flow=flow,
            service=guard.rules.service,
            peer=guard.scopes.peer(flow) if flow else None,
            request=request,
        )
        return Verdict(not (guard.enforces and may_block), (alert,))

    def observations(self) -> list[Observation]:
        guard = self.guards[0] if self.guards else None
        return self.tally.take(self.meter.now, self.id, guard)


def _what_is_read(all_rules: Sequence[Rules]) -> set[object]:
    """A change in this can leave connections older than their rules."""
    return {(one.service, one.mode, one.unseen, one.speaks) for one in all_rules}
