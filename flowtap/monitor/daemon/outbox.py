"""Alerts on their way to the registrar: folded, bounded, and kept while it is away."""

import collections
import contextlib
import itertools
import json
import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from flowtap import files
from flowtap.monitor.daemon.registrar import Rejected

LOG = logging.getLogger(__name__)

Alert = dict[str, Any]

_KIND = ("port_id", "vlan_id", "rule", "verdict", "severity")
_PARTICULARS = (
    *("protocol", "src_ip", "src_port", "dst_ip", "dst_port", "community_id"),
    *("src_service", "dst_service", "request", "detail"),
)
_DISTINCT_FOR_A_PORT = 200
_IN_A_REQUEST = 50
_NUMBER = "number"
_SPARE_ENTRIES = 1000


class _Journal:
    """Each line lists alerts as they now are. One with a count of 0 has been sent."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries = 0

    def read(self) -> list[Alert]:
        latest: dict[object, Alert] = {}
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as lines:
            for line in lines:
                # A crash may have cut the last line short.
                with contextlib.suppress(ValueError):
                    latest |= {a.get(_NUMBER, object()): a for a in json.loads(line)}
        return [alert for alert in latest.values() if alert["count"]]

    def append(self, alerts: list[Alert]) -> None:
        with self._path.open("a", encoding="utf-8") as out:
            out.write(json.dumps(alerts) + "\n")
        self._entries += len(alerts)

    def is_mostly_stale(self, waiting: int) -> bool:
        return self._entries > 2 * waiting + _SPARE_ENTRIES

    def replace(self, alerts: list[Alert]) -> None:
        files.replace(self._path, json.dumps(alerts) + "\n")
        self._entries = len(alerts)


class Outbox:
    def __init__(self, path: Path) -> None:
        self._journal = _Journal(path)
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._queues: dict[str, dict[str, Alert]] = collections.defaultdict(dict)
        self._sending: list[Alert] = []

    def open(self) -> None:
        """Before any other call, and once no other daemon uses the file."""
        self._journal.replace(self._fold(self._journal.read()))

    def add(self, records: Iterable[Mapping[str, Any]]) -> None:
        if alerts := [_as_posted(record) for record in records]:
            with self._lock:
                self._save(self._fold(alerts))

    def _fold(self, alerts: Iterable[Alert]) -> list[Alert]:
        """Returns those that are new or have changed."""
        changed = {}
        for alert in alerts:
            queue = self._queues[alert["port_id"]]
            key = json.dumps([alert.get(name) for name in _KIND + _PARTICULARS])
            if key not in queue and len(queue) >= _DISTINCT_FOR_A_PORT:
                # In a flood, the alerts of one rule are folded into one, which keeps
                # their count.
                key = json.dumps([alert.get(name) for name in _KIND])
            known = queue.setdefault(key, alert)
            if known is alert:
                alert[_NUMBER] = next(self._numbers)
            else:
                known["count"] += alert["count"]
                for name, pick in (("first_seen", min), ("last_seen", max)):
                    if name in known and name in alert:
                        known[name] = pick(known[name], alert[name])
            changed[known[_NUMBER]] = known
        return list(changed.values())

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
        except Rejected:
            # An alert that will never be accepted must not hold up the others.
            while self._sending:
                try:
                    self._post(post, 1)
                except Rejected as error:
                    LOG.error("The alert %r is refused: %s", self._sending[0], error)
                    self._done(1)
        return True

    def _post(self, post: Callable[[list[Alert]], object], count: int) -> None:
        some = self._sending[:count]
        post([{k: v for k, v in alert.items() if k != _NUMBER} for alert in some])
        self._done(count)

    def _done(self, count: int) -> None:
        with self._lock:
            sent, self._sending = self._sending[:count], self._sending[count:]
            self._save([{_NUMBER: alert[_NUMBER], "count": 0} for alert in sent])

    def _save(self, changed: list[Alert]) -> None:
        self._journal.append(changed)
        queues = self._queues.values()
        if self._journal.is_mostly_stale(sum(map(len, queues))):
            queued = (queue.values() for queue in queues)
            self._journal.replace(list(itertools.chain(self._sending, *queued)))


def _as_posted(record: Mapping[str, Any]) -> Alert:
    alert = {k: record[k] for k in _KIND + _PARTICULARS if record.get(k) is not None}
    count, when = record.get("count"), record.get("ts")
    if isinstance(when, int | float):
        alert["first_seen"] = alert["last_seen"] = when
    return alert | {
        "port_id": record["port_id"],
        "count": count if isinstance(count, int) else 1,
    }
