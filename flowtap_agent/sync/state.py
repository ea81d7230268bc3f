"""What the server and Neutron have told this agent."""

import dataclasses
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping

from flowtap.model.contract import COPYING, Action
from flowtap.sync import Book, PortLeases, Source
from flowtap_agent.compile.topology import DEAD_VLAN, Bridge, SwitchPort
from flowtap_agent.sync.arrivals import Arrivals

# How long a channel still takes frames after its last use, so that an edit loses
# none of those that are in the tunnel or inside the monitor.
LINGER_SECONDS = 2.0

#: By the id of a source's port, or of a book. None is for one that has gone.
Changes = Mapping[str, Source | Book | None]


class State:
    """Shared by the threads that hear of changes and the one that applies them."""

    def __init__(
        self,
        arrivals: Arrivals,
        remembered: Iterable[Source | Book] = (),
        remember: Callable[[Changes], None] = lambda changes: None,
    ) -> None:
        self.arrivals = arrivals
        self._remember = remember
        self._lock = threading.RLock()
        found = list(remembered)
        self._sources = {s.port_id: s for s in found if isinstance(s, Source)}
        self.books: Mapping[str, Book] = {b.id: b for b in found if isinstance(b, Book)}
        """A book comes before the first source that needs it, so read it after them."""
        self._earlier: list[tuple[float, Source]] = []
        self._released: set[str] = set()
        self._secured: set[str] = set()
        self.complete = bool(self._sources)
        """Whether the server has told everything, to this agent or to the last. Until
        then the switch is left as the last agent left it."""
        self.confirmed = False
        """Whether it has told this one."""

    def generations(self) -> dict[str, int]:
        with self._lock:
            return {key: source.generation for key, source in self._sources.items()}

    def update(self, asked: Collection[str], found: Iterable[Source]) -> None:
        """Take the answer to a pull."""
        answers = dict.fromkeys(asked) | {source.port_id: source for source in found}
        # First, so that the next agent never puts older flows in the place of ours.
        self._remember(answers)
        with self._lock:
            for port_id, new in answers.items():
                old = self._sources.pop(port_id, None)
                if new is not None:
                    self._sources[port_id] = new
                if old is not None and not _ways(old) <= _ways(new):
                    self._earlier.append((time.monotonic() + LINGER_SECONDS, old))

    def keep_leases(self, news: Iterable[PortLeases]) -> None:
        """For the next agent. Only the thread that calls `update` may call this."""
        for new in news:
            if source := self.source(new.port_id):
                others = (old for old in source.leases if old.provider != new.provider)
                kept = dataclasses.replace(source, leases=(*others, new))
                self.update([new.port_id], [kept])

    def amend_books(self, news: Iterable[Book]) -> None:
        """Only the thread that calls `update` may call this, or `drop_unused_books`."""
        books = {
            new.id: new
            if new.is_whole
            else Book(new.id, new.revision, {**self.books[new.id].sets, **new.sets})
            for new in news
        }
        self._remember(books)
        self.books = {**self.books, **books}

    def drop_unused_books(self) -> None:
        with self._lock:
            used = set().union(*(each.book_ids for each in self._sources.values()))
        if unused := self.books.keys() - used:
            self._remember(dict.fromkeys(unused))
            self.books = {id: book for id, book in self.books.items() if id in used}

    def sources(self) -> tuple[dict[str, Source], list[Source]]:
        """The present sources, and the replaced ones that still linger."""
        with self._lock:
            now = time.monotonic()
            self._earlier = [entry for entry in self._earlier if entry[0] > now]
            return dict(self._sources), [source for _, source in self._earlier]

    def has_expired(self) -> bool:
        with self._lock:
            return any(expiry <= time.monotonic() for expiry, _ in self._earlier)

    def source(self, port_id: str) -> Source | None:
        with self._lock:
            return self._sources.get(port_id)

    def is_intercepted(self, port_id: str) -> bool:
        source = self.source(port_id)
        contracts = source.all_contracts if source else ()
        return any(c.terms.action not in COPYING for c in contracts)

    def is_idle(self) -> bool:
        with self._lock:
            return not (self._sources or self.arrivals.held)

    def port_bound(self, port_id: str, port_security: bool) -> None:
        with self._lock:
            self._released.discard(port_id)
            self._secured.discard(port_id)
            if port_security:
                self._secured.add(port_id)

    def port_released(self, port_id: str) -> None:
        """Neutron is about to give the port's local VLAN to another network."""
        with self._lock:
            self._released.add(port_id)
            self._secured.discard(port_id)

    def annotate(self, bridge: Bridge) -> Bridge:
        """Add what Neutron told us to what OVSDB says."""
        with self._lock:
            self._released &= bridge.by_id.keys()
            return dataclasses.replace(bridge, ports=self.annotate_ports(bridge.ports))

    def annotate_ports(self, ports: Iterable[SwitchPort]) -> tuple[SwitchPort, ...]:
        held = self.arrivals.held
        with self._lock:
            return tuple(
                dataclasses.replace(
                    port,
                    vlan=DEAD_VLAN if port.port_id in self._released else port.vlan,
                    port_security=port.port_id in self._secured,
                    held=port.port_id in held,
                )
                for port in ports
            )


def _ways(source: Source | None) -> set[object]:
    """Where a source's frames may be on their way."""
    if source is None:
        return set()
    return {
        *((channel.number, channel.node) for channel in source.channels),
        *(c.channel for c in source.contracts if c.terms.action is Action.REDIRECT),
        *(c.channel for m in source.monitors if m.contracts for c in m.candidates),
    }
