"""Take each record from the engine's logs to those of its project."""

import functools
import itertools
import json
import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from flowtap.monitor.daemon.links import Links, Sighting
from flowtap.monitor.daemon.outbox import Outbox
from flowtap.monitor.engines.base import Engine, Record
from flowtap.monitor.logs import ALERTS, OPEN
from flowtap.monitor.logs.archive import Archive, append_all
from flowtap.monitor.logs.spool import Batch, Spool
from flowtap.monitor.logs.tenures import Clue, Owner, Tenures

LOG = logging.getLogger(__name__)

_ROTATE_BYTES = 2**23
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Sorter:
    def __init__(
        self,
        engine: Engine,
        state: Path,
        archive: Archive,
        outbox: Outbox,
        tenures: Callable[[], Tenures],
        backlog: float,
        links: Links | None = None,
    ) -> None:
        self._engine = engine
        self._archive = archive
        self._outbox = outbox
        self._links = links
        self._tenures = tenures
        self._backlog = backlog
        self._fresh = []
        for home in engine.log_directories():
            name = "-".join((engine.name, *home.relative_to(engine.directory).parts))
            self._fresh.append(Spool(home, engine.site.state / f"{name}-read.json"))
        self._state = state
        self._retried_for: float | None = None
        self._lock = threading.Lock()

    @functools.cached_property
    def _waiting(self) -> Spool:
        """Records with an unknown VLAN id wait here, unchanged, for the next poll.

        Both berths share it, so it is opened only when the predecessor has ended.
        """
        name = f"{self._engine.name}-waiting"
        return Spool(self._state / name, self._state / f"{name}.json")

    def engine_ended(self) -> None:
        with self._lock:
            for spool in self._fresh:
                spool.close_all()

    def rotate(self) -> bool:
        """Whether the engine must now reopen its logs."""
        beyond = int(min(_ROTATE_BYTES, self._backlog / len(self._fresh) / 4))
        logs = itertools.product(self._fresh, self._engine.reopens)
        return sum(spool.rotate(log, beyond) for spool, log in logs) > 0

    def step(self) -> bool:
        """Whether more is ready to be sorted."""
        with self._lock:
            tenures = self._tenures()
            if tenures.confirmed != self._retried_for:
                self._retried_for = tenures.confirmed
                self._waiting.close_all()
            holding = [spool for spool in self._fresh if spool.size()]
            for spool in holding:
                spool.bound(self._backlog / len(holding))
            busy = False
            for spool in (self._waiting, *self._fresh):
                for batch in spool.batches(closed_only=spool is self._waiting):
                    room = (
                        spool is self._waiting or self._waiting.size() < self._backlog
                    )
                    self._sort(batch, tenures, room)
                    busy = busy or batch.more
            return busy

    def _sort(self, batch: Batch, tenures: Tenures, may_wait: bool) -> None:
        # By project and log. To make a path for each record would be slow.
        sorted_: dict[tuple[str | None, str], list[bytes]] = defaultdict(list)
        waiting, alerts, sightings = [], [], []
        for line in batch.lines:
            line = line.removesuffix(b"\n") + b"\n"
            try:
                record = json.loads(line.decode(errors="replace"))
                clue = self._engine.clue(batch.log, record)
                owners = tenures.owners(clue) if clue else []
                alert = self._engine.alert(batch.log, record) if owners else None
            except _MALFORMED:
                # Cut short by a crash, or from a script that logs in its own way.
                sorted_[None, batch.log].append(line)
                continue
            if owners is None and may_wait:
                waiting.append(line)
                continue
            if (
                owners
                and clue
                and (seen := self._sighting(batch, record, clue, owners))
            ):
                sightings.append(seen)
            if batch.log == OPEN:
                continue
            if not owners:
                sorted_[None, batch.log].append(_line(record))
            for owner in owners or ():
                for log, each in {ALERTS: alert, batch.log: record}.items():
                    if each is not None:
                        sorted_[owner.project_id, log].append(_line(each, owner))
            if alert and clue and owners and owners[0].port_id:
                alerts.append(
                    {**alert, "vlan_id": clue.vlan, "port_id": owners[0].port_id}
                )
        held = (
            {self._waiting.directory / f"{batch.log}.log": waiting} if waiting else {}
        )
        files = {self._archive.path(*key): lines for key, lines in sorted_.items()}
        append_all(files | held)
        # The records are written; a failure from here on must not write them again.
        if self._links is not None:
            self._links.add(sightings)
        try:
            self._outbox.add(alerts)
            self._archive.written(files)
        except OSError as error:
            LOG.error("Cannot keep the logs in order: %s", error)

    def _sighting(
        self, batch: Batch, record: Record, clue: Clue, owners: list[Owner]
    ) -> Sighting | None:
        project_id, port_id = owners[0]
        if self._links is None or port_id is None:
            return None
        try:
            found = self._engine.connection(batch.log, record)
        except _MALFORMED:  # A script may leave out fields, and still has its log.
            return None
        if found is None:
            return None
        ends, answered, ended = found
        source = clue.vlan, port_id, project_id
        return source, ends, int(ended), clue.first, clue.last, answered


def _line(record: Record, owner: Owner | None = None) -> bytes:
    if owner:
        record = record | {"project_id": owner.project_id, "port_id": owner.port_id}
    return _to_json(record).encode() + b"\n"
