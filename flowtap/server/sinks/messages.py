"""Write alerts as a signed webhook's request, and as syslog messages. Pure."""

import base64
import hmac
import json
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from flowtap.model.alert import Severity

Alert = Mapping[str, Any]

_PREFIX = "whsec_"
_LOCAL_0 = 16 << 3
_LEVELS = {Severity.HIGH: 2, Severity.MEDIUM: 4, Severity.LOW: 5}


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def webhook(
    sink_id: str, secret: str, alerts: Sequence[Alert], now: int
) -> tuple[dict[str, str], bytes]:
    """The headers and the body, by the specification Standard Webhooks."""
    body = json.dumps({"type": "flowtap.alerts", "data": list(alerts)}).encode()
    id = "_".join(
        [sink_id, *(str(each["seq"]) for each in [*alerts[:1], *alerts[-1:]])]
    )
    key = base64.b64decode(secret.removeprefix(_PREFIX))
    signature = hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "FlowTap",
        "webhook-id": id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    return headers, body


def syslog(alerts: Sequence[Alert]) -> bytes:
    """By RFC 5424, each after its length. JSON in ASCII can begin no other message."""
    lines = (
        f"<{_LOCAL_0 + _LEVELS[each['severity']]}>1 {each['last_seen']} - flowtap - "
        f"alert - {json.dumps(each)}"
        for each in alerts
    )
    return "".join(f"{len(line)} {line}" for line in lines).encode()
