"""What the judge answers."""

import base64
import hashlib
import ipaddress
import struct
from dataclasses import asdict, dataclass
from typing import Any, Final

from flowtap.model.alert import printable
from flowtap.model.rules import Direction
from flowtap.model.rules.connections import SCTP, TCP, UDP, FiveTuple
from flowtap.monitor.gate.protocols.findings import Finding, Violation
from flowtap.monitor.gate.protocols.reader import Edit, Farewell

_WITH_PORTS: Final = {"tcp": TCP, "udp": UDP, "sctp": SCTP}
SEVERITIES: Final = {
    Violation.CONNECTION: "medium",
    Violation.REQUEST: "high",
    Violation.INTEGRITY: "high",
    Violation.PROTOCOL: "medium",
    Violation.UNSEEN: "low",
    Violation.LIMIT: "medium",
    Violation.INSPECTOR: "high",
    Violation.LOOKUP: "medium",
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

    def community_id(self) -> str | None:
        """The name that Zeek and Suricata have for its connection."""
        protocol = _WITH_PORTS.get(self.protocol or "")
        if not (protocol and self.src_ip and self.dst_ip):
            return None
        source = (ipaddress.ip_address(self.src_ip).packed, self.src_port or 0)
        destination = (ipaddress.ip_address(self.dst_ip).packed, self.dst_port or 0)
        low, high = sorted([source, destination])
        ports = struct.pack("!BxHH", protocol, low[1], high[1])
        flow = b"\0\0" + low[0] + high[0] + ports
        digest = hashlib.sha1(flow, usedforsecurity=False).digest()
        return "1:" + base64.b64encode(digest).decode()


class Verdict:
    """No dataclass, since mypyc would leave that to the interpreter."""

    def __init__(
        self,
        allowed: bool,
        alerts: tuple[Alert, ...] = (),
        reply: bytes = b"",
        farewell: Farewell | None = None,
    ) -> None:
        self.allowed = allowed
        self.alerts = alerts
        # On a denial: what to send the client before both ends are reset.
        self.reply = reply
        # Or how the connection may go on for a little while before that.
        self.farewell = farewell
        # The names of keys, if the caller is to end TLS. It begins with so many of the
        # last bytes.
        self.keys: tuple[str, ...] = ()
        self.encrypted = 0
        # What is to go on in the place of the bytes.
        self.edit: Edit | None = None


ALLOW: Final = Verdict(True)
DENY: Final = Verdict(False)


def notice(about: Alert) -> str:
    """The lines that tell a denied client which alert to look for."""
    return (
        "FlowTap blocked this request. Its alert:\n"
        f"openstack flowtap alert list --rule {about.rule} "
        f"--community-id {about.community_id()}\n"
        f"{printable(about.detail)}"
    )


def alert(
    finding: Finding,
    *,
    ts: float,
    port_id: str,
    blocked: bool,
    flow: FiveTuple | None,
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
