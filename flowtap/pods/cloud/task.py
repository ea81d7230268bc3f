"""A step that a thread takes again and again, whatever fails."""

import logging
import threading
from collections.abc import Callable

from ftc.cluster.mirror import Failures
from ftc.errors import FtcError

LOG = logging.getLogger(__name__)


class Task:
    """Its step is taken when it is woken, and otherwise after so many seconds."""

    def __init__(self, name: str, seconds: float) -> None:
        self._name, self._seconds = name, seconds
        self._woken = threading.Event()

    def wake(self) -> None:
        self._woken.set()

    def start(self, step: Callable[[], None]) -> None:
        thread = threading.Thread(target=self._run, args=[step], daemon=True)
        thread.start()

    def _run(self, step: Callable[[], None]) -> None:
        failures = Failures()
        while True:
            self._woken.clear()
            try:
                step()
            except Exception as error:
                if repr(error) != failures.problem:
                    bug = None if isinstance(error, FtcError) else error
                    LOG.error("%s must wait: %s", self._name, error, exc_info=bug)
                failures.problem = repr(error)
                self._woken.wait(failures.pause())
                continue
            if failures.problem:
                LOG.info("%s works again", self._name)
            failures.clear()
            self._woken.wait(self._seconds)
