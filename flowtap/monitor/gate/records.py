"""Write the gate's status, alerts and observations."""

import base64
import hashlib
import ipaddress
import json
import logging
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from flowtap.monitor.gate.judge import Alert

LOG = logging.getLogger(__name__)

#: Different alerts of one port between two writes. More are counted as one.
MAX_ALERTS = 100

OWN_LOGS = ALERTS, REQUESTS = "flowtap_alerts", "flowtap_requests"

_WITH_PORTS = {"tcp": 6, "udp": 17, "sctp": 132}

Record = dict[str, Any]


class Alerts:
    """Folds repeats, so that an attack cannot fill the disk or the gate's time."""

    def __init__(self) -> None:
        self._ports: dict[int, dict[object, Record]] = {}

    def add(self, vlan: int, port_id: str, alert: Alert) -> None:
        records = self._ports.setdefault(vlan, {})
        key: object = (
            *(alert.port_id, alert.rule, alert.verdict, alert.detail, alert.request),
            *(alert.protocol, alert.src_ip, alert.dst_ip, alert.dst_port),
        )
        if key not in records and len(records) >= MAX_ALERTS:
            key = alert.port_id, alert.rule, alert.verdict
            alert = Alert(
                ts=alert.ts,
                port_id=alert.port_id,
                rule=alert.rule,
                severity=alert.severity,
                verdict=alert.verdict,
                detail="more alerts than can be listed one by one",
            )
        if key not in records:
            records[key] = alert.to_json()
            records[key].update(vlan=vlan, port_id=port_id, count=0)
            if community_id := _community_id(alert):
                records[key]["community_id"] = community_id
        records[key]["count"] += 1

    def take(self) -> list[Record]:
        ports, self._ports = self._ports, {}
        return [record for records in ports.values() for record in records.values()]


def _community_id(alert: Alert) -> str | None:
    protocol = _WITH_PORTS.get(alert.protocol or "")
    if not (protocol and alert.src_ip and alert.dst_ip):
        return None
    low, high = sorted(
        (ipaddress.ip_address(address).packed, port or 0)
        for address, port in (
            (alert.src_ip, alert.src_port),
            (alert.dst_ip, alert.dst_port),
        )
    )
    flow = b"\0\0" + low[0] + high[0] + struct.pack("!BxHH", protocol, low[1], high[1])
    digest = hashlib.sha1(flow, usedforsecurity=False).digest()
    return "1:" + base64.b64encode(digest).decode()


class Records:
    """A full disk costs records, and does not stop enforcement."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._status = directory / "status.json"
        self._failing: set[Path] = set()
        # It would speak for rules that this run has not loaded.
        self._status.unlink(missing_ok=True)

    def status(self, status: Record) -> None:
        draft = self._status.with_suffix(".new")
        if self._write(draft, "w", json.dumps(status)):
            draft.replace(self._status)

    def append(self, name: str, records: Iterable[Record]) -> None:
        """Opens the log each time, so it can be renamed at any moment."""
        text = "".join(json.dumps(record) + "\n" for record in records)
        if text:
            self._write(self._directory / f"{name}.log", "a", text)

    def _write(self, path: Path, mode: str, text: str) -> bool:
        try:
            with path.open(mode) as file:
                file.write(text)
        except OSError as error:
            if path not in self._failing:
                LOG.error("cannot write %s: %s", path, error.strerror)
            self._failing.add(path)
            return False
        self._failing.discard(path)
        return True
