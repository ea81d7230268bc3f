"""Judge what a protected port asks its resolvers, and learn from their answers."""

from flowtap.model.rules import lookups, names
from flowtap.model.rules.connections import FiveTuple
from flowtap.monitor.gate.judge.guard import Guard
from flowtap.monitor.gate.judge.protected import Protected
from flowtap.monitor.gate.judge.verdicts import DENY, Verdict
from flowtap.monitor.gate.protocols.findings import Finding, Violation


def is_followed(port: Protected, flow: FiveTuple) -> bool:
    for guard in port.guards:
        if guard.lookups is not None and guard.scopes.is_lookup(flow):
            return True
    return False


def hear(port: Protected, flow: FiveTuple, packet: lookups.Packet) -> Verdict:
    findings: list[tuple[Guard, Finding]] = []
    name, reply, is_early = "", b"", False
    for guard in port.guards:
        if guard.lookups is None or not guard.scopes.is_lookup(flow):
            continue
        outcome = guard.lookups.hear(packet, port.meter.now)
        for lease in outcome.leases:
            port.leases.add(lease)
        is_early = is_early or outcome.is_early
        if outcome.refused:
            name, reply = outcome.refused, outcome.reply
            findings.append((guard, Finding(Violation.LOOKUP, names.refusal(name))))
    if is_early and not findings:
        return DENY
    verdict = port.verdict(findings, flow, name)
    return verdict if verdict.allowed else Verdict(False, verdict.alerts, reply)
