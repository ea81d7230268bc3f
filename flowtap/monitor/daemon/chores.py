"""Repeat a piece of work in a thread of its own, whatever goes wrong with it."""

import contextlib
import logging
import threading
from collections.abc import Callable

import tenacity
from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException

from flowtap.monitor.errors import MonitorError

LOG = logging.getLogger(__name__)

EXPECTED = (ClientException, SDKException, MonitorError, OSError)
_LONGEST_RETRY_SECONDS = 2


class Complaints:
    """Logs a failure once, not each time that it repeats, and then its end."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._last: tuple[type, object] | None = None

    def attempt(self, work: Callable[[], object]) -> None:
        with contextlib.suppress(Exception):
            self.observe(work)

    def observe(self, work: Callable[[], object]) -> object:
        """Return the work's result, or raise its error."""
        try:
            result = work()
        except Exception as error:
            # Errors are compared by kind, since their text may differ with each
            # request.
            kind = type(error), getattr(error, "status_code", None)
            if kind != self._last:
                unforeseen = not isinstance(error, EXPECTED)
                LOG.error("Cannot %s: %s", self._what, error, exc_info=unforeseen)
            self._last = kind
            raise
        if self._last:
            LOG.info("Able to %s again", self._what)
        self._last = None
        return result


class Chore:
    """Work that returns True has more to do, and is repeated without the pause.

    While it fails, the pause grows.
    """

    def __init__(self, what: str, work: Callable[[], object], pause: float) -> None:
        self._stop = threading.Event()
        self._thread = threading.Thread(
            target=self._repeat, args=(Complaints(what), work, pause), daemon=True
        )
        self._thread.start()

    def _repeat(
        self, complaints: Complaints, work: Callable[[], object], pause: float
    ) -> None:
        longest = max(pause, _LONGEST_RETRY_SECONDS)
        persist = tenacity.Retrying(
            wait=tenacity.wait_exponential(pause, longest),
            sleep=tenacity.sleep_using_event(self._stop),
            stop=tenacity.stop_when_event_set(self._stop),
            retry_error_callback=lambda _: None,
        )
        while not self._stop.is_set():
            if persist(complaints.observe, work) is not True:
                self._stop.wait(pause)

    def stop(self, seconds: float) -> None:
        self._stop.set()
        self._thread.join(seconds)
