"""Links on their way to Neutron: folded, and bounded whatever the traffic."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from flowtap.model.limits import LINKS_IN_A_REQUEST
from flowtap.model.link import Ends, Tally, expendable
from flowtap.model.shares import surplus
from flowtap.monitor.daemon.registrar import Rejected
from flowtap.monitor.engines.connections import PlainEnds

LOG = logging.getLogger(__name__)

#: An assignment's tag, port and project.
Assigned = tuple[int | None, str, str]
#: With the fields of a `Tally`.
Sighting = tuple[Assigned, PlainEnds, int, float, float, bool]

#: What one turn sends. Twice the second is kept, so that thinning out is seldom.
MOST_FOR_A_PORT = 500
MOST = 10_000


class Links:
    """In memory only, as the logs have every connection."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Each list is a `Tally`, which is changed in place.
        self._held: dict[Assigned, dict[PlainEnds, list[Any]]] = defaultdict(dict)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, sightings: Iterable[Sighting]) -> None:
        with self._lock:
            for source, ends, ended, first, last, answered in sightings:
                links = self._held[source]
                if known := links.get(ends):
                    known[0] += ended
                    if first < known[1]:
                        known[1] = first
                    if last > known[2]:
                        known[2] = last
                    known[3] |= answered
                    continue
                links[ends] = [ended, first, last, answered]
                self._size += 1
                if self._size >= 2 * MOST:
                    self._thin_out()

    def _thin_out(self) -> None:
        room = {s: min(len(links), MOST_FOR_A_PORT) for s, links in self._held.items()}
        lost = surplus(room, MOST)
        for source, links in self._held.items():
            if len(links) > (most := room[source] - lost[source]):
                named = {Ends._make(k): Tally._make(v) for k, v in links.items()}
                for ends in expendable(named, most):
                    del links[ends]
        self._size = sum(map(len, self._held.values()))

    def send(
        self,
        post: Callable[[list[dict[str, Any]]], object],
        assigned: Collection[Assigned],
    ) -> None:
        """Post those of the sources that are still assigned.

        The server goes by tag and port, and these may by now be another project's.
        """
        with self._lock:
            self._thin_out()
            held, self._held, self._size = self._held, defaultdict(dict), 0
        waiting: list[Sighting] = [
            (source, ends, ended, first, last, answered)
            for source, links in held.items()
            if source in assigned
            for ends, (ended, first, last, answered) in links.items()
        ]
        try:
            while some := waiting[:LINKS_IN_A_REQUEST]:
                try:
                    post([_as_posted(sighting) for sighting in some])
                except Rejected as error:
                    LOG.error("Neutron refuses %d links: %s", len(some), error)
                del waiting[: len(some)]
        except Exception:
            self.add(waiting)
            raise


def _as_posted(sighting: Sighting) -> dict[str, Any]:
    (vlan_id, port_id, _), ends, ended, first, last, answered = sighting
    return {
        "vlan_id": vlan_id,
        "port_id": port_id,
        **Ends._make(ends)._asdict(),
        "count": ended,
        "first_seen": first,
        "last_seen": last,
        "answered": answered,
    }
