"""Turn the hit of an operator's signature into an alert of the API."""

from collections.abc import Mapping
from typing import Any

from flowtap.model.alert import Severity, Verdict
from flowtap.monitor.engines import connections

# By a signature's priority. One that states none has 3.
_SEVERITIES = {1: Severity.HIGH, 2: Severity.MEDIUM}


def read(record: Mapping[str, Any], holds: bool) -> dict[str, Any]:
    """Suricata calls a ``reject`` blocked even where it only has a copy."""
    hit, http = record["alert"], record.get("http", {})
    # The record's own ends are the packet's, which may be a reply.
    ends = record["flow"] if "src_ip" in record.get("flow", ()) else record
    number, message = hit["signature_id"], hit.get("signature")
    request = f"{http.get('http_method', '')} {http.get('url', '').partition('?')[0]}"
    is_blocked = holds and hit["action"] == "blocked"
    return {
        # The server folds alerts by their rule, so each signature is one.
        "rule": f"signature {number}: {message}" if message else f"signature {number}",
        "verdict": Verdict.BLOCKED if is_blocked else Verdict.LOGGED,
        "severity": _SEVERITIES.get(hit["severity"], Severity.LOW),
        "request": request.strip()[:255],
        "detail": ": ".join(filter(None, (hit.get("category"), message))),
        "protocol": connections.eve_protocol(record.get("proto", "")),
        "src_ip": ends.get("src_ip"),
        "src_port": ends.get("src_port"),
        "dst_ip": ends.get("dest_ip"),
        "dst_port": ends.get("dest_port"),
        "community_id": record.get("community_id"),
        "vlan": next(iter(record.get("vlan", ())), None),
    }
