"""Turn an EVE record of one of our signatures into an alert of the API."""

import datetime
import ipaddress
import re
from collections.abc import Mapping
from typing import Any

from flowtap.model.rules import Direction
from flowtap.monitor.gate.judge import flows, verdicts
from flowtap.monitor.gate.protocols.findings import Finding, Violation
from flowtap.monitor.suricata_rules.signatures import FIRST_SID

_MESSAGE = re.compile(r"FlowTap (\d+) (enforce|audit) (\w+): (.*)")
_PROTOCOLS = {
    "TCP": flows.TCP,
    "UDP": flows.UDP,
    "SCTP": flows.SCTP,
    "ICMP": flows.ICMP,
    "IPv6-ICMP": flows.ICMPV6,
}


def read(
    record: Mapping[str, Any], assignment: Mapping[str, Any]
) -> dict[str, Any] | None:
    signature = record.get("alert", {})
    found = _MESSAGE.fullmatch(signature.get("signature", ""))
    if not found or signature["signature_id"] < FIRST_SID:
        return None
    number, mode, violation, detail = found.groups()
    # The rules may have changed since; then the services go unnamed.
    rules: Mapping[str, Any] = next(iter(assignment["rules"][int(number) :]), {})
    flow = _flow(record, assignment)
    http = record.get("http", {})
    request = f"{http.get('http_method', '')} {http.get('url', '').partition('?')[0]}"
    alert = verdicts.alert(
        Finding(Violation(violation), detail),
        ts=datetime.datetime.fromisoformat(record["timestamp"]).timestamp(),
        port_id=assignment["port_id"],
        blocked=mode == "enforce",
        flow=flow,
        service=rules.get("service"),
        peer=_service(rules, flow.peer_ip) if flow else None,
        request=request.strip(),
    ).to_json()
    if flow and not flow.protocol:
        alert["protocol"] = record["proto"].lower()
    return alert | {
        "vlan": assignment["vlan_id"],
        "community_id": record.get("community_id"),
    }


def _flow(
    record: Mapping[str, Any], assignment: Mapping[str, Any]
) -> flows.Flow | None:
    # The record's own ends are the packet's, which may be a reply.
    ends = record["flow"] if "src_ip" in record.get("flow", ()) else record
    if "src_ip" not in ends:
        return None
    client, server = (ipaddress.ip_address(ends[k]) for k in ("src_ip", "dest_ip"))
    is_server = server.is_multicast or str(server) in assignment["ip_addresses"]
    is_in = is_server and str(client) not in assignment["ip_addresses"]
    return flows.Flow(
        Direction.IN if is_in else Direction.OUT,
        _PROTOCOLS.get(record["proto"], 0),
        str(client),
        ends.get("src_port", 0),
        str(server),
        ends.get("dest_port", 0),
    )


def _service(rules: Mapping[str, Any], address: str) -> str | None:
    wanted = ipaddress.ip_address(address)
    found = [
        (network.num_addresses, name)
        for name, texts in (rules.get("services") or {}).items()
        for text in texts
        if (text == address or "/" in text)
        and wanted in (network := ipaddress.ip_network(text))
    ]
    return min(found)[1] if found else None
