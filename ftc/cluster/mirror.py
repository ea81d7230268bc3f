"""A copy of one collection of objects, which a thread keeps up to date."""

import logging
import random
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Generic, TypeVar

from ftc.cluster.api import Api, ClusterError, Key, Kind

LOG = logging.getLogger(__name__)

_T = TypeVar("_T")
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 5.0
_ABSENCE_PAUSE = 15
# After these a watch can go on from its version, which spares the server a listing.
_PASSING = (
    *(None, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN),
    *(HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE),
)


class Failures:
    """Of one call that is tried again and again. Each new cause is logged once."""

    def __init__(self) -> None:
        #: Empty while the call succeeds.
        self.problem = ""
        self._pause = _FIRST_PAUSE

    def note(self, error: Exception) -> None:
        if str(error) != self.problem:
            is_bug = not isinstance(error, ClusterError)
            LOG.warning("%s", error, exc_info=error if is_bug else None)
        self.problem = str(error) or repr(error)

    def pause(self) -> float:
        """Longer each time, and uneven, so that the nodes do not return together."""
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        return pause * random.uniform(0.5, 1)

    def clear(self) -> None:
        self.problem, self._pause = "", _FIRST_PAUSE


class Mirror(Generic[_T]):
    """Its thread calls ``changed`` once all is read, and after each change.

    While the server is away it keeps what it has.
    """

    def __init__(self, api: Api, kind: Kind[_T], changed: Callable[[], None]) -> None:
        self._api, self._kind, self._changed = api, kind, changed
        self.failures = Failures()
        self._lock = threading.Lock()
        self._items: dict[Key, _T] | None = None
        self._copy: Mapping[Key, _T] | None = None
        self._version: str | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=kind.name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """The thread ends with its watch, and tells of nothing more."""
        self._stopped.set()

    @property
    def is_read(self) -> bool:
        return self._items is not None

    def items(self) -> Mapping[Key, _T]:
        """The same object until something changes. Empty until `is_read`."""
        with self._lock:
            if self._copy is None:
                self._copy = dict(self._items or {})
            return self._copy

    def _run(self) -> None:
        while not self._stopped.is_set():
            began = time.monotonic()
            try:
                self._follow()
            except Exception as error:
                if self._stopped.is_set():
                    return
                status = error.status if isinstance(error, ClusterError) else None
                if status != HTTPStatus.GONE:
                    self.failures.note(error)
                if status not in _PASSING or not isinstance(error, ClusterError):
                    self._version = None
            if time.monotonic() - began > 2 * _LONGEST_PAUSE:
                self.failures.clear()
            else:
                self._stopped.wait(self.failures.pause())

    def _follow(self) -> None:
        if self._version is None:
            items, self._version = self._list()
            if items != self._items:
                with self._lock:
                    self._items, self._copy = items, None
                self._changed()
        if self._version is None:
            self.failures.clear()
            self._stopped.wait(_ABSENCE_PAUSE)
            return
        changes = self._api.watch(self._kind, self._version, self._opened)
        for self._version, key, value in changes:
            if self._stopped.is_set():
                return
            assert self._items is not None
            if key and self._items.get(key) != value:
                with self._lock:
                    self._copy = None
                    if value is None:
                        del self._items[key]
                    else:
                        self._items[key] = value
                self._changed()

    def _list(self) -> tuple[dict[Key, _T], str | None]:
        try:
            return self._api.list(self._kind)
        except ClusterError as error:
            if self._kind.is_optional and error.status == HTTPStatus.NOT_FOUND:
                return {}, None
            raise

    def _opened(self) -> None:
        if self.failures.problem:
            LOG.info("Watching %s again", self._kind.name)
        self.failures.problem = ""
