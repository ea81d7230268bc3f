"""Write a node's announcement, links and alerts, from threads of their own."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus

from flowtap.pod_sync import Alert, Announcement, Link
from flowtap.pods.kubernetes.folding import Folds
from ftc.cluster import notices
from ftc.cluster.api import Api, ClusterError
from ftc.cluster.mirror import Failures
from ftc.facts.kubernetes import Node

LOG = logging.getLogger(__name__)

LINKS_SECONDS = 10
EVENTS_A_SECOND = 10
# A Lease that differs from what was written this long ago has been changed or deleted.
_ECHO_SECONDS = 3
_LOOK_SECONDS = 1
# Trying again would not help, as when the pod's namespace has gone.
_HOPELESS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


class _Writer:
    """Calls ``step`` when woken, and every second. It returns a pause to keep."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self.failures = Failures()
        self.woken, self.stopped = threading.Event(), threading.Event()
        self._step = step
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)

    def _run(self) -> None:
        while not self.stopped.is_set():
            self.woken.clear()
            try:
                pause = self._step()
                self.failures.clear()
            except Exception as error:
                if not self.stopped.is_set():
                    self.failures.note(error)
                pause = self.failures.pause()
            if pause:
                self.stopped.wait(pause)
            else:
                self.woken.wait(_LOOK_SECONDS)


class Outbox:
    """``node`` gives this node once it is known, and ``echo`` what its Lease says."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        node: Callable[[], Node | None],
        echo: Callable[[], Announcement | None],
    ) -> None:
        self._api, self._namespace, self._node, self._echo = api, namespace, node, echo
        self._announcement: Announcement | None = None
        self._announced: tuple[Announcement, str] | None = None
        self._announced_at = 0.0
        self._links: Sequence[Link] | None = None
        self._links_sent: tuple[Sequence[Link], str] | None = None
        self._folds, self._lock = Folds(), threading.Lock()
        self._writers = {
            name: _Writer(name, step)
            for name, step in (
                ("announcement", self._write_announcement),
                ("links", self._write_links),
                ("alerts", self._write_alert),
            )
        }
        for writer in self._writers.values():
            writer.thread.start()

    @property
    def problems(self) -> list[str]:
        return [
            w.failures.problem for w in self._writers.values() if w.failures.problem
        ]

    def stop(self) -> None:
        for writer in self._writers.values():
            writer.stopped.set()
            writer.woken.set()

    def announce(self, announcement: Announcement) -> None:
        self._announcement = announcement
        self._writers["announcement"].woken.set()

    def report(self, alerts: Sequence[Alert], links: Sequence[Link]) -> None:
        with self._lock:
            for alert in alerts:
                self._folds.add(alert, time.monotonic())
        self._links = tuple(links)
        self._writers["alerts"].woken.set()

    def _write_announcement(self) -> float:
        wanted, node = self._announcement, self._node()
        if wanted is None or node is None:
            return 0
        is_settled = time.monotonic() - self._announced_at > _ECHO_SECONDS
        if (wanted, node.uid) != self._announced or (
            is_settled and self._echo() != wanted
        ):
            # A write that fails may have been carried out.
            self._announced = None
            self._api.apply(*notices.of_announcement(self._namespace, node, wanted))
            self._announced, self._announced_at = (wanted, node.uid), time.monotonic()
        return 0

    def _write_links(self) -> float:
        links, node = self._links, self._node()
        if links is None or node is None or (links, node.uid) == self._links_sent:
            return 0
        self._api.apply(*notices.of_links(self._namespace, node, links))
        self._links_sent = links, node.uid
        return LINKS_SECONDS

    def _write_alert(self) -> float:
        with self._lock:
            if not (fold := self._folds.take(time.monotonic())):
                return 0
            alert = fold.alert
        try:
            self._api.apply(*notices.of_alert(fold.name, alert))
        except ClusterError as error:
            if error.status not in _HOPELESS and "being terminated" not in str(error):
                raise
            LOG.warning("Dropping an alert of %s: %s", alert.pod, error)
        fold.sent = alert.count
        return 1 / EVENTS_A_SECOND
