"""Fold a node's alerts into few Events, and say when each is to be written."""

import hashlib
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from flowtap.model.alert import printable
from flowtap.pod_sync import Alert

#: Different alerts that one pod may have open. Further ones are only counted.
POD_EVENTS = 64
#: Between two writes of one Event.
REPEAT_SECONDS = 5
# After so long a silence, the same alert begins a new Event.
_IDLE_SECONDS = 600
# Kubernetes itself keeps an Event for an hour.
_UNSENT_SECONDS = 3600
_TEXT_CHARACTERS = 4096
_OVERFLOW = "The pod has too many different alerts, so these are only counted."


@dataclass
class Fold:
    name: str
    #: With the total count.
    alert: Alert
    touched: float
    #: The count that the API has.
    sent: int = 0
    due: float = 0

    @property
    def is_unsent(self) -> bool:
        return self.sent != self.alert.count


class Folds:
    """Times are from one monotonic clock."""

    def __init__(self) -> None:
        self._folds: dict[Alert, Fold] = {}
        self._open: Counter[str] = Counter()

    def add(self, alert: Alert, now: float) -> None:
        alert = replace(
            alert,
            request=printable(alert.request, _TEXT_CHARACTERS),
            detail=printable(alert.detail, _TEXT_CHARACTERS),
        )
        if _key(alert) not in self._folds and self._open[alert.pod_uid] >= POD_EVENTS:
            names = "pod_uid pod node rule verdict severity count first_seen last_seen"
            kept = {name: getattr(alert, name) for name in names.split()}
            alert = Alert(**kept, detail=_OVERFLOW)
        key = _key(alert)
        if fold := self._folds.get(key):
            old, fold.touched = fold.alert, now
            last_seen = max(old.last_seen, alert.last_seen)
            fold.alert = replace(
                old, count=old.count + alert.count, last_seen=last_seen
            )
            return
        digest = hashlib.sha256(repr((alert, now)).encode()).hexdigest()
        pod = alert.pod.partition("/")[2][:200].rstrip(".-")
        self._folds[key] = Fold(f"{pod}.flowtap-{digest[:16]}", alert, now, due=now)
        self._open[alert.pod_uid] += 1

    def take(self, now: float) -> Fold | None:
        """The one that has waited longest. The caller sets ``sent`` if it succeeds."""
        for key, fold in list(self._folds.items()):
            if now - fold.touched > (
                _UNSENT_SECONDS if fold.is_unsent else _IDLE_SECONDS
            ):
                del self._folds[key]
                self._open -= Counter([key.pod_uid])
        waiting = (f for f in self._folds.values() if f.is_unsent and f.due <= now)
        if found := min(waiting, key=lambda fold: fold.due, default=None):
            found.due = now + REPEAT_SECONDS
        return found


def _key(alert: Alert) -> Alert:
    return replace(alert, count=0, first_seen=0, last_seen=0, src_port=None)
