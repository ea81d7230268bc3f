"""Be a member of a monitor: register, and know the assignments, Neutron up or not."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from openstack import exceptions

from flowtap.client.api import Client, ExtensionMissing
from flowtap.client.resources import FlowTapMonitor
from flowtap.model.contract import Delivery
from flowtap.model.ids import as_uuid
from flowtap.model.monitor import Mode
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host import files
from flowtap.monitor.logs.tenures import Tenure, Tenures

LOG = logging.getLogger(__name__)

# The file is saved this often. A time of confirmation that is too old only sends more
# records to the operator's log.
_SAVE_SECONDS = 20
_REFUSALS = (400, 401, 403, 404, 409)
_NOTHING: Mapping[str, Any] = {"version": None, "assignments": []}


class Seat(NamedTuple):
    """What the configuration asks for."""

    monitor: str
    port_id: str
    return_port_id: str | None


class Monitor(NamedTuple):
    id: str
    inline: bool
    tagged: bool


class Membership:
    """One thread calls the methods; any may read the attributes."""

    def __init__(self, client: Client, seat: Seat, path: Path) -> None:
        self._client = client
        self._seat = seat
        self._path = path
        self._saved_at = 0.0
        self._stamp: tuple[int, int] | None = None
        self.tenures = Tenures((), time.time())
        self.monitor: Monitor | None = None
        self.member_id: str | None = None
        #: As the API gave it. A new object after each change.
        self.answer: Mapping[str, Any] = _NOTHING
        #: Whether Neutron has confirmed the member since the daemon started.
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
        if saved.get("seat") != list(self._seat) or not saved["monitor"]:
            saved = {}
        self.monitor = Monitor(*saved["monitor"]) if saved else None
        self.member_id = saved.get("member_id")
        self.answer = saved.get("answer") or _NOTHING
        self._stamp = stamp

    def find_monitor(self) -> Monitor:
        name = self._seat.monitor
        try:
            found = self._look_up(name)
        except (exceptions.NotFoundException, exceptions.DuplicateResource) as error:
            raise MonitorError(
                f"{error.message}; check [member] monitor, and that the user has the "
                "role flowtap_monitor in the monitor's project"
            ) from None
        inline = found.mode == Mode.INLINE
        if self._seat.return_port_id and not inline:
            raise MonitorError(
                f"monitor {name} is passive and takes no frames back; unset "
                "[member] return_interface"
            )
        return Monitor(found.id, inline, found.delivery == Delivery.VLAN)

    def _look_up(self, name: str) -> FlowTapMonitor:
        """A credential for one monitor may get that one by its id, but list none."""
        if not as_uuid(name):
            return self._client.find_monitor(name)
        try:
            return self._client.get_monitor(name)
        except exceptions.NotFoundException:
            with contextlib.suppress(exceptions.HttpException):
                return self._client.find_monitor(name)
            raise

    def register(self, monitor: Monitor, name: str, weight: int) -> None:
        """Find the port's member, or else create it."""
        _, port_id, return_port_id = self._seat
        member = self._find_member(monitor)
        if member is None:
            arms = {"return_port_id": return_port_id} if return_port_id else {}
            member = self._client.create_member(
                monitor.id, name=name, port_id=port_id, weight=weight, **arms
            )
        if member.return_port_id != return_port_id:
            raise MonitorError(
                f"port {port_id} is member {member.id} with the return port "
                f"{member.return_port_id}, not {return_port_id}; correct [member] "
                "return_interface, or delete that member"
            )
        if member.id != self.member_id:
            self.answer = {**self.answer, "version": None}
        self.monitor, self.member_id, self.registered = monitor, member.id, True
        self._save()
        LOG.info("Port %s is member %s of monitor %s", port_id, member.id, monitor.id)

    def forget(self) -> None:
        """Have the next start ask Neutron for the monitor."""
        self.monitor = self.member_id = None
        self._save()

    def _find_member(self, monitor: Monitor) -> Any:
        members = self._client.members(monitor.id, port_id=self._seat.port_id)
        return next((m for m in members if m.port_id == self._seat.port_id), None)

    def poll(self) -> None:
        assert self.monitor and self.member_id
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
        assert self.monitor and self.member_id
        try:
            return self._client.assignments(
                self.monitor.id, self.member_id, self.answer["version"]
            )
        except exceptions.NotFoundException:
            if self._find_member(self.monitor):
                self.registered = False
                raise
        # Registering again would undo what the operator did.
        LOG.error("Member %s was deleted; restart to register again", self.member_id)
        self.deleted = True
        return _NOTHING

    def report(self, report: Mapping[str, Any]) -> None:
        assert self.monitor and self.member_id
        if not self.deleted:
            self._client.report(self.monitor.id, self.member_id, report)

    def _save(self) -> None:
        state = {
            "seat": self._seat,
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
