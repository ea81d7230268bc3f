"""Decide which new ports must pass no frame yet."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping


class Arrivals:
    """Shared by the threads that see ports plugged and the one that asks the server."""

    def __init__(
        self, guarded: Iterable[str] = (), waiting: Iterable[str] = ()
    ) -> None:
        self._lock = threading.Condition()
        self._guarded = frozenset(guarded)
        # Projects that a cast has named. An answer that is under way may still lack
        # them.
        self._announced: set[str] = set()
        self._questions: dict[str, object] = {}
        # Plugged, while neither Neutron nor the server has said whose they are.
        self._anonymous: set[str] = set()
        # The server has not answered in time.
        self._unanswered: set[str] = set()
        # Their project's policies have yet to judge them.
        self._waiting = set(waiting)

    @property
    def guarded(self) -> frozenset[str]:
        """The projects whose new ports wait for the server."""
        return self._guarded

    def announce(self, project_ids: Collection[str]) -> None:
        with self._lock:
            self._announced.update(project_ids)
            self._guarded |= self._announced

    def renew_guarded(self, ask: Callable[[], Iterable[str]]) -> None:
        with self._lock:
            self._announced = set()
        found = frozenset(ask())
        with self._lock:
            self._guarded = found | self._announced

    @property
    def held(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._unanswered | self._waiting)

    @property
    def waiting(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._waiting)

    @property
    def anonymous(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._anonymous)

    def plugged(self, port_id: str) -> None:
        with self._lock:
            self._anonymous.add(port_id)
            self._questions[port_id] = object()

    def let_in(self, port_id: str) -> None:
        """It is of no guarded project. Its contracts, if it has any, can follow."""
        with self._lock:
            self._anonymous.discard(port_id)
            self._questions[port_id] = object()

    def ask(self, port_id: str, seconds: float, wake: Callable[[], None]) -> None:
        """Wait a little for a port's contracts. Until they come, it is held."""
        with self._lock:
            self._questions[port_id] = object()
            wake()
            # While another port has no answer, the server is evidently away.
            patience = 0 if self._unanswered else seconds
            if not self._lock.wait_for(
                lambda: port_id not in self._questions, patience
            ):
                self._unanswered.add(port_id)
            self._anonymous.discard(port_id)

    def ask_again(self, port_ids: Collection[str]) -> None:
        with self._lock:
            for port_id in self._waiting.intersection(port_ids):
                self._questions.setdefault(port_id, object())

    def questions(self) -> dict[str, object]:
        with self._lock:
            return dict(self._questions)

    def answered(
        self, questions: Mapping[str, object], waiting: Collection[str]
    ) -> None:
        with self._lock:
            # A port that was asked about again since needs a newer answer.
            for port_id, _ in questions.items() & self._questions.items():
                del self._questions[port_id]
                for each in (self._anonymous, self._unanswered, self._waiting):
                    each.discard(port_id)
                if port_id in waiting:
                    self._waiting.add(port_id)
            self._lock.notify_all()

    def forget(self, port_id: str) -> None:
        with self._lock:
            self._questions.pop(port_id, None)
            for each in (self._anonymous, self._unanswered, self._waiting):
                each.discard(port_id)
