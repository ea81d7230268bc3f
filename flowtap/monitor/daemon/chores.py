"""Repeat a piece of work in a thread of its own, whatever goes wrong with it."""

import logging
import threading
from collections.abc import Callable

from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException

from flowtap.monitor.errors import MonitorError

LOG = logging.getLogger(__name__)

EXPECTED = (ClientException, SDKException, MonitorError, OSError)


class Complaints:
    """Logs a failure once, not each time that it repeats, and then its end."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._last: tuple[type, object] | None = None

    def attempt(self, work: Callable[[], object]) -> object:
        """The work's result, or None if it failed."""
        try:
            result = work()
        except Exception as error:
            # Not its text, which may name the request.
            kind = type(error), getattr(error, "status_code", None)
            if kind != self._last:
                unforeseen = not isinstance(error, EXPECTED)
                LOG.error("Cannot %s: %s", self._what, error, exc_info=unforeseen)
            self._last = kind
            return None
        if self._last:
            LOG.info("Able to %s again", self._what)
        self._last = None
        return result


class Chore:
    """Work that returns True has more to do, and is repeated without the pause."""

    def __init__(self, what: str, work: Callable[[], object], pause: float) -> None:
        self._stop = threading.Event()
        self._thread = threading.Thread(
            target=self._repeat, args=(Complaints(what), work, pause), daemon=True
        )
        self._thread.start()

    def _repeat(
        self, complaints: Complaints, work: Callable[[], object], pause: float
    ) -> None:
        while not self._stop.wait(0 if complaints.attempt(work) is True else pause):
            pass

    def stop(self, seconds: float) -> None:
        self._stop.set()
        self._thread.join(seconds)
