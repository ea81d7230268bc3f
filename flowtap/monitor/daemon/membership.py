"""Be a member of a monitor: register, and know the assignments, also when alone."""

import dataclasses
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowtap import files
from flowtap.client.api import ExtensionMissing
from flowtap.monitor.daemon.registrar import (
    Deleted,
    Member,
    Monitor,
    Registrar,
    Unknown,
)
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.logs.tenures import Tenure, Tenures

LOG = logging.getLogger(__name__)

# The file is saved this often. A time of confirmation that is too old only sends more
# records to the operator's log.
_SAVE_SECONDS = 20
_REFUSALS = (400, 401, 403, 404, 409)
_NOTHING: Mapping[str, Any] = {"version": None, "assignments": []}


class Membership:
    """One thread calls the methods; any may read the attributes."""

    def __init__(self, registrar: Registrar, path: Path) -> None:
        self.registrar = registrar
        self._path = path
        self._saved_at = 0.0
        self._stamp: tuple[int, int] | None = None
        self.tenures = Tenures((), time.time())
        self.monitor: Monitor | None = None
        self.member_id: str | None = None
        #: As the API gave it. A new object after each change.
        self.answer: Mapping[str, Any] = _NOTHING
        #: Whether the registrar has confirmed the member since the daemon started.
        self.registered = False
        self.deleted = False
        self.load()

    def load(self) -> None:
        """Take in what an earlier daemon has saved, which may still be running."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return
        if (stamp := (status.st_ino, status.st_mtime_ns)) == self._stamp:
            return
        saved = files.load(self._path) or {}
        self.tenures = Tenures(
            (Tenure(**fields) for fields in saved.get("tenures", ())),
            saved.get("confirmed", time.time()),
        )
        if saved.get("seat") != list(self.registrar.seat) or not saved["monitor"]:
            saved = {}
        self.monitor = Monitor(*saved["monitor"]) if saved else None
        self.member_id = saved.get("member_id")
        self.answer = saved.get("answer") or _NOTHING
        self._stamp = stamp

    @property
    def member(self) -> Member:
        assert self.monitor and self.member_id
        return Member(self.monitor.id, self.member_id)

    def register(self, monitor: Monitor) -> None:
        member_id = self.registrar.register(monitor)
        # A version means nothing to a registrar that had lost the member.
        self.answer = {**self.answer, "version": None}
        self.monitor, self.member_id, self.registered = monitor, member_id, True
        self._save()

    def forget(self) -> None:
        """Have the next start ask for the monitor."""
        self.monitor = self.member_id = None
        self._save()

    def poll(self) -> None:
        asked = time.time()
        answer = {**_NOTHING, "assignments": None} if self.deleted else self._ask()
        if answer["assignments"] is None:
            self.tenures = self.tenures.unchanged(asked)
        else:
            self.tenures = self.tenures.changed(
                answer["assignments"], asked, time.time()
            )
            self.answer, self._saved_at = answer, 0.0
            LOG.info("Assignments: %d", len(answer["assignments"]))
        if abs(asked - self._saved_at) > _SAVE_SECONDS:
            self._save()

    def _ask(self) -> Mapping[str, Any]:
        try:
            return self.registrar.assignments(self.member, self.answer["version"])
        except Unknown:
            self.registered = False
            raise
        except Deleted:
            # Registering again would undo what the operator did.
            LOG.error(
                "Member %s was deleted; restart to register again", self.member_id
            )
            self.deleted = True
            return _NOTHING

    def report(self, report: Mapping[str, Any]) -> None:
        if not self.deleted:
            self.registrar.report(self.member, report)

    def leave(self) -> None:
        if self.registered:
            self.registrar.leave(self.member)

    def _save(self) -> None:
        state = {
            "seat": self.registrar.seat,
            "monitor": self.monitor,
            "member_id": self.member_id,
            "answer": self.answer,
            "confirmed": self.tenures.confirmed,
            "tenures": [dataclasses.asdict(tenure) for tenure in self.tenures.all],
        }
        files.save(self._path, state, durable=True)
        self._saved_at = time.time()


def is_refusal(error: Exception) -> bool:
    """Whether asking again would bring the same answer."""
    status = getattr(error, "status_code", None) or getattr(error, "http_status", None)
    return isinstance(error, MonitorError | ExtensionMissing) or status in _REFUSALS
