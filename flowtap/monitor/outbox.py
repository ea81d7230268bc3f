"""Alerts on their way to Neutron: folded, bounded, and kept while it is away."""

import collections
import itertools
import json
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from openstack import exceptions

from flowtap.monitor import stored

LOG = logging.getLogger(__name__)

Alert = dict[str, Any]

_KIND = ("port_id", "vlan_id", "rule", "verdict", "severity")
_PARTICULARS = (
    *("protocol", "src_ip", "src_port", "dst_ip", "dst_port", "community_id"),
    *("src_service", "dst_service", "request", "detail"),
)
_DISTINCT_FOR_A_PORT = 200
_IN_A_REQUEST = 50


class Outbox:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._queues: dict[str, dict[str, Alert]] = collections.defaultdict(dict)
        self._sending: list[Alert] = []
        self._fold(stored.load(path) or ())

    def add(self, records: Iterable[Mapping[str, Any]]) -> None:
        if alerts := [_as_posted(record) for record in records]:
            with self._lock:
                self._fold(alerts)
                self._save()

    def _fold(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            queue = self._queues[alert["port_id"]]
            key = json.dumps([alert.get(name) for name in _KIND + _PARTICULARS])
            if key not in queue and len(queue) >= _DISTINCT_FOR_A_PORT:
                # In a flood the count stays true, and one alert speaks for its rule.
                key = json.dumps([alert.get(name) for name in _KIND])
            known = queue.setdefault(key, alert)
            if known is not alert:
                known["count"] += alert["count"]
                for name, pick in (("first_seen", min), ("last_seen", max)):
                    if name in known and name in alert:
                        known[name] = pick(known[name], alert[name])

    def is_empty(self) -> bool:
        return not (self._queues or self._sending)

    def send(self, post: Callable[[list[Alert]], object]) -> bool:
        """Post some, taking turns between ports. Whether there were any."""
        with self._lock:
            while self._queues and len(self._sending) < _IN_A_REQUEST:
                queue = self._queues.pop(port_id := next(iter(self._queues)))
                self._sending.append(queue.pop(next(iter(queue))))
                if queue:
                    self._queues[port_id] = queue
        if not self._sending:
            return False
        try:
            self._post(post, len(self._sending))
        except exceptions.BadRequestException:
            # One that Neutron will never take must not hold up the rest.
            while self._sending:
                try:
                    self._post(post, 1)
                except exceptions.BadRequestException as error:
                    LOG.error(
                        "Neutron refuses the alert %r: %s", self._sending[0], error
                    )
                    self._done(1)
        return True

    def _post(self, post: Callable[[list[Alert]], object], count: int) -> None:
        post(self._sending[:count])
        self._done(count)

    def _done(self, count: int) -> None:
        with self._lock:
            del self._sending[:count]
            self._save()

    def _save(self) -> None:
        queued = (queue.values() for queue in self._queues.values())
        stored.save(self._path, list(itertools.chain(self._sending, *queued)))


def _as_posted(record: Mapping[str, Any]) -> Alert:
    alert = {k: record[k] for k in _KIND + _PARTICULARS if record.get(k) is not None}
    count, when = record.get("count"), record.get("ts")
    if isinstance(when, int | float):
        alert["first_seen"] = alert["last_seen"] = when
    return alert | {
        "port_id": record["port_id"],
        "count": count if isinstance(count, int) else 1,
    }
