"""The client's methods for monitors and their members."""

from collections.abc import Iterator, Mapping
from typing import Any

from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.calls.collection import Collection, id_of
from flowtap.client.calls.waiting import NotYet, wait
from flowtap.client.resources import FlowTapMember, FlowTapMonitor
from flowtap.model.monitor import Health
from flowtap.model.rules.books import filled_assignments

_Monitor = FlowTapMonitor | str
_Member = FlowTapMember | str


class MonitorCalls:
    connection: Connection

    @property
    def _monitors(self) -> Collection[FlowTapMonitor]:
        return Collection(self.connection, FlowTapMonitor)

    def _members(self, monitor: _Monitor) -> Collection[FlowTapMember]:
        return Collection(self.connection, FlowTapMember, monitor_id=id_of(monitor))

    def create_monitor(self, **attrs: Any) -> FlowTapMonitor:
        return self._monitors.create(attrs)

    def monitors(self, **filters: Any) -> Iterator[FlowTapMonitor]:
        """As `flowtaps`. Other projects' shared monitors are among them."""
        return self._monitors.each(filters)

    def get_monitor(self, monitor: _Monitor) -> FlowTapMonitor:
        return self._monitors.get(monitor)

    def find_monitor(
        self, name_or_id: str, project_id: str | None = None
    ) -> FlowTapMonitor:
        """Of several with the name, that of ``project_id`` or else the caller's."""
        return self._monitors.find_own_first(name_or_id, project_id)

    def update_monitor(
        self, monitor: _Monitor, *, if_revision: int | None = None, **attrs: Any
    ) -> FlowTapMonitor:
        """With ``if_revision``, fail if another change has come in between."""
        return self._monitors.update(monitor, attrs, if_revision)

    def delete_monitor(self, monitor: _Monitor, ignore_missing: bool = True) -> None:
        """Raises ``ConflictException`` while a contract uses it."""
        self._monitors.delete(monitor, ignore_missing)

    def create_member(self, monitor: _Monitor, **attrs: Any) -> FlowTapMember:
        return self._members(monitor).create(attrs)

    def members(self, monitor: _Monitor, **filters: Any) -> Iterator[FlowTapMember]:
        return self._members(monitor).each(filters)

    def get_member(self, monitor: _Monitor, member: _Member) -> FlowTapMember:
        return self._members(monitor).get(member)

    def find_member(self, monitor: _Monitor, name_or_id: str) -> FlowTapMember:
        """Raises ``NotFoundException`` or ``DuplicateResource``."""
        return self._members(monitor).find(name_or_id)

    def update_member(
        self, monitor: _Monitor, member: _Member, **attrs: Any
    ) -> FlowTapMember:
        return self._members(monitor).update(member, attrs)

    def delete_member(
        self, monitor: _Monitor, member: _Member, ignore_missing: bool = True
    ) -> None:
        self._members(monitor).delete(member, ignore_missing)

    def wait_for_member(
        self, monitor: _Monitor, member: _Member, timeout: float = 60
    ) -> FlowTapMember:
        """Return the member once it is ``UP`` or, if drained, has no sources.

        Raises ``ResourceTimeout``, or ``ResourceFailure`` if it is deleted, or is
        drained or undrained meanwhile.
        """
        enabled = None

        def poll() -> FlowTapMember:
            nonlocal enabled
            current = next(self.members(monitor, id=id_of(member)), None)
            if current is None:
                raise exceptions.ResourceFailure(
                    f"member {id_of(member)} no longer exists"
                )
            if enabled not in (None, current.admin_state_up):
                change = "drained" if enabled else "undrained"
                raise exceptions.ResourceFailure(
                    f"{current.label} has been {change} meanwhile"
                )
            enabled = current.admin_state_up
            if not enabled and current.sources:
                ports = "1 port" if current.sources == 1 else f"{current.sources} ports"
                raise NotYet(f"{ports} may still send to {current.label}")
            if enabled and current.health != Health.UP:
                detail = f": {current.health_detail}" if current.health_detail else ""
                raise NotYet(f"{current.label} is {current.health}{detail}")
            return current

        return wait(poll, timeout)

    def report(
        self, monitor: _Monitor, member: _Member, report: Mapping[str, Any]
    ) -> None:
        """For a member's daemon: its engine, its load and what it enforces."""
        body = {"report": dict(report)}
        self._members(monitor).call("PUT", member, "report", json=body)

    def assignments(
        self, monitor: _Monitor, member: _Member, version: str | int | None = None
    ) -> dict[str, Any]:
        """``version`` and ``assignments``, which is None if ``version`` is current."""
        query = {} if version is None else {"version": version}
        members = self._members(monitor)
        params = {**query, "books": True}
        answer = dict(members.call("GET", member, "assignments", params=params))
        if by_book := answer.pop("books", None):
            answer["assignments"] = filled_assignments(answer["assignments"], by_book)
        return answer
