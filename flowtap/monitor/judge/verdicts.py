"""What the judge answers."""

import enum
from dataclasses import asdict, dataclass
from typing import Any


class Violation(enum.StrEnum):
    """The ``rule`` of an alert."""

    CONNECTION = "connection"
    REQUEST = "request"
    INTEGRITY = "integrity"
    # Traffic that cannot be read in one way only.
    PROTOCOL = "protocol"
    # A connection whose start was missed.
    UNSEEN = "unseen"
    LIMIT = "limit"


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


ALLOW = Verdict(True)
DENY = Verdict(False)


class Unreadable(Exception):
    """Traffic that the judge cannot account for. The text says what it was."""

    violation = Violation.PROTOCOL


class OverLimit(Unreadable):
    violation = Violation.LIMIT
