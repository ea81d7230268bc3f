"""Turn a record of Zeek's notice.log into an alert of the API."""

from collections.abc import Mapping
from typing import Any

from flowtap.model.alert import Severity, Verdict

LOG = "notice"


def read(record: Mapping[str, Any]) -> dict[str, Any]:
    """A notice about a host, such as one that guesses passwords, has no connection."""
    protocol = record.get("proto")
    # Zeek keeps ICMP's type and code in the ports.
    has_ports = protocol in ("tcp", "udp")
    is_alarm = "Notice::ACTION_ALARM" in record.get("actions", ())
    return {
        "ts": record["ts"],
        "rule": f"notice {record['note']}",
        "verdict": Verdict.LOGGED,
        "severity": Severity.HIGH if is_alarm else Severity.MEDIUM,
        # Not the request, which must be equal at both ends: a message may hold a uid.
        "detail": " ".join(filter(None, (record.get("msg"), record.get("sub")))),
        "protocol": protocol if has_ports or protocol == "icmp" else None,
        # The connection's ends come first, since a script's ``src`` may be the server.
        "src_ip": record.get("id.orig_h", record.get("src")),
        "src_port": record.get("id.orig_p") if has_ports else None,
        "dst_ip": record.get("id.resp_h", record.get("dst")),
        "dst_port": record.get("id.resp_p", record.get("p")) if has_ports else None,
        "community_id": record.get("community_id"),
        "vlan": record.get("vlan"),
    }
