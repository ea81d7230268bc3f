"""What the judge answers."""

from dataclasses import asdict, dataclass
from typing import Any

from flowtap.model.rules import Direction
from flowtap.monitor.gate.judge.flows import Flow
from flowtap.monitor.gate.protocols.findings import Finding, Violation

SEVERITIES = {
    Violation.CONNECTION: "medium",
    Violation.REQUEST: "high",
    Violation.INTEGRITY: "high",
    Violation.PROTOCOL: "medium",
    Violation.UNSEEN: "low",
    Violation.LIMIT: "medium",
}


@dataclass(frozen=True, kw_only=True)
class Alert:
    """An alert's REST attributes. ``verdict`` is ``blocked`` or ``logged``."""

    ts: float
    port_id: str
    rule: str
    severity: str
    verdict: str
    detail: str
    request: str = ""
    protocol: str | None = None
    src_ip: str | None = None
    src_port: int | None = None
    dst_ip: str | None = None
    dst_port: int | None = None
    src_service: str | None = None
    dst_service: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, slots=True)
class Verdict:
    allowed: bool
    alerts: tuple[Alert, ...] = ()
    # On a denial: what to send the client before both ends are reset.
    reply: bytes = b""


ALLOW = Verdict(True)
DENY = Verdict(False)


def alert(
    finding: Finding,
    *,
    ts: float,
    port_id: str,
    blocked: bool,
    flow: Flow | None,
    service: str | None,
    peer: str | None,
    request: str = "",
) -> Alert:
    """``service`` is the protected port's, and ``peer`` the other end's."""
    ends: dict[str, Any] = {}
    if flow:
        is_client = flow.direction is Direction.OUT
        ends = {
            "protocol": flow.transport,
            "src_ip": flow.src_ip,
            "dst_ip": flow.dst_ip,
            "src_service": service if is_client else peer,
            "dst_service": peer if is_client else service,
        }
        if flow.has_ports:
            ends.update(src_port=flow.src_port, dst_port=flow.dst_port)
    return Alert(
        ts=ts,
        port_id=port_id,
        rule=finding.violation.value,
        severity=SEVERITIES[finding.violation],
        verdict="blocked" if blocked else "logged",
        detail=finding.detail[:1024],
        request=request[:255],
        **ends,
    )
