"""Pull state from the server and report back, as `flowtap.sync` lays down."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from oslo_log import log as logging

from flowtap import sync
from flowtap_agent.switch.counters import Ledger
from flowtap_agent.sync.state import State
from flowtap_agent.sync.transport import Transport

LOG = logging.getLogger(__name__)

_BATCH = 100
_RETRY_SECONDS = 1
_YIELD_SECONDS = 0.05
# To compare its sources, the server reads them all. So a node with many asks seldom.
_COMPARISON_SECONDS_A_SOURCE = 0.2


class Applier(Protocol):
    """What puts the pulled state into the switch."""

    ledger: Ledger

    def wake(self) -> None: ...

    def ports_changed(self) -> None: ...

    def reports(self) -> Mapping[str, sync.SourceReport]: ...

    def books(self) -> Mapping[str, int]: ...


def _batches(port_ids: Collection[str]) -> list[list[str]]:
    ids = sorted(port_ids)
    return [ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH)]


class ServerLink:
    """Has a thread of its own, so that a dead server never holds up the switch."""

    def __init__(
        self,
        node: sync.Node,
        transport: Transport,
        interval: float,
        state: State,
        enforcer: Applier,
        keep_guarded: Callable[[Collection[str]], None],
        sightings: Callable[[], Iterable[list[sync.Sighting]]] = list,
        leases: Callable[[], Iterable[list[sync.PortLeases]]] = list,
    ) -> None:
        self.last_check_in = 0.0
        self._node = node
        self._transport = transport
        self._interval = interval
        self._state = state
        self._enforcer = enforcer
        self._keep_guarded = keep_guarded
        self._sightings, self._leases = sightings, leases
        self._was_idle = False
        self._guarded_due = self._comparison_due = 0.0
        self._woken = threading.Event()
        self._stale: set[str] = set()
        self._stale_books: set[str] = set()
        self._reported: Mapping[str, sync.SourceReport] = {}
        self._reported_books: Mapping[str, int] | None = None

    def wake(self) -> None:
        self._woken.set()

    def mark_stale(self, port_ids: Collection[str]) -> None:
        self._stale.update(port_ids)
        self.wake()

    def mark_books_stale(self, book_ids: Collection[str]) -> None:
        # Even if none is ours yet, since the answer that brings it may be under way.
        self._stale_books.update(book_ids)
        self.wake()

    def guard(self, project_ids: Collection[str]) -> None:
        self._state.arrivals.announce(project_ids)
        self.wake()

    def _call(self, method: str, **arguments: Any) -> Any:
        encoded = {name: sync.encode(value) for name, value in arguments.items()}
        return self._transport.call(method, encoded)

    def _pull(self, port_ids: Collection[str], method: str = "pull") -> None:
        # Only this thread pulls, so an older answer never overwrites a newer one.
        for asked in _batches(port_ids):
            found = self._call(method, host=self._node.host, port_ids=asked)
            self._take(asked, [sync.decode(sync.Source, s) for s in found])
            if not self._state.complete:
                self._enforcer.wake()

    def _take(self, asked: Collection[str], sources: Sequence[sync.Source]) -> None:
        # Also those that we have, or a new rule might name a set that is not in yet.
        self._read_books(set().union(*(source.book_ids for source in sources)))
        self._state.update(asked, sources)

    def _read_books(self, ids: Collection[str]) -> None:
        if ids:
            books = self._state.books
            known = {id: books[id].revision if id in books else 0 for id in ids}
            news = [sync.decode(sync.Book, b) for b in self._call("books", known=known)]
            self._state.amend_books(news)
            if any(book.id in books for book in news):
                self._enforcer.wake()

    def _check_in(self) -> None:
        arrivals = self._state.arrivals
        if time.monotonic() >= self._guarded_due:
            arrivals.renew_guarded(lambda: self._call("guarded"))
            self._guarded_due = time.monotonic() + sync.IDLE_SECONDS
        arrivals.ask_again(arrivals.waiting)
        ours = self._state.generations()
        self._was_idle = self._transport.hears_casts and self._state.is_idle()
        self._state.drop_unused_books()
        books = self._enforcer.books()
        is_brief = (
            self._transport.hears_casts
            and books == self._reported_books
            and time.monotonic() < self._comparison_due
        )
        theirs = self._call(
            "check_in",
            node=self._node,
            digest=sync.digest(ours),
            idle=self._was_idle,
            books=books if books or books != self._reported_books else None,
            brief=is_brief,
        )
        if not is_brief:
            pause = min(len(ours) * _COMPARISON_SECONDS_A_SOURCE, sync.IDLE_SECONDS)
            self._comparison_due = time.monotonic() + pause
        self._reported_books = books
        if theirs is not None:
            self._read_books(self._state.books)
            self._pull({port_id for port_id, _ in ours.items() ^ theirs.items()})
        if theirs is not None or not self._state.confirmed:
            self._state.complete = self._state.confirmed = True
            self._enforcer.ports_changed()
        self.last_check_in = time.time()

    def _catch_up(self) -> None:
        # If fetching a source fails here, the next check-in finds that it differs.
        stale = {self._stale.pop() for _ in range(len(self._stale))}
        arrivals = self._state.arrivals
        amended = {self._stale_books.pop() for _ in range(len(self._stale_books))}
        self._read_books(amended & self._state.books.keys())
        arrivals.ask_again(stale)
        questions = arrivals.questions()
        for asked in _batches(questions):
            answer = self._call("admit", host=self._node.host, port_ids=asked)
            admission = sync.decode(sync.Admission, answer)
            self._take(asked, admission.sources)
            arrivals.answered({id: questions[id] for id in asked}, admission.waiting)
            self._enforcer.ports_changed()
        if stale := stale - questions.keys():
            self._pull(stale, "fetch")
            self._enforcer.wake()
        self._keep_guarded(arrivals.guarded)

    def _report(self) -> None:
        reports = self._enforcer.reports()
        pairs = ((self._reported.get(key), new) for key, new in reports.items())
        news = [new for old, new in pairs if old is not new and old != new]
        for start in range(0, len(news), _BATCH):
            self._call("report", host=self._node.host, reports=news[start:][:_BATCH])
        self._reported = reports
        for readings in self._enforcer.ledger.unsent():
            self._call("count", host=self._node.host, readings=readings)
        # First, since they name the services in sightings.
        for leases in self._leases():
            self._state.keep_leases(leases)
            self._call("keep_leases", leases=leases)
        for sightings in self._sightings():
            self._call("sight", sightings=sightings)

    def run(self) -> None:
        next_check_in, failing = 0.0, False
        while True:
            self._woken.wait(next_check_in - time.monotonic())
            self._woken.clear()
            try:
                has_news = self._enforcer.books() != self._reported_books
                if has_news or time.monotonic() >= next_check_in:
                    self._check_in()
                    pause = sync.IDLE_SECONDS if self._was_idle else self._interval
                    next_check_in = time.monotonic() + pause
                self._catch_up()
                if self._was_idle and not self._state.is_idle():
                    # Not at once, or it would delay the node's first flows.
                    soon = time.monotonic() + _YIELD_SECONDS
                    next_check_in = min(next_check_in, soon)
                self._report()
            except Exception as error:
                if not failing:
                    LOG.warning(
                        "FlowTap cannot reach the server, and keeps its contracts as "
                        "they are: %s",
                        error,
                    )
                # A report that timed out may yet arrive, after a later one.
                self._reported, next_check_in, failing = {}, 0.0, True
                self._comparison_due = 0.0
                time.sleep(_RETRY_SECONDS)
            else:
                if failing:
                    LOG.info("FlowTap reaches the server again")
                failing = False
