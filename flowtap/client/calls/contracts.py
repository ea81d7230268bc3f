"""The client's methods for contracts."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.calls.collection import Collection, id_of
from flowtap.client.calls.waiting import NotYet, wait
from flowtap.client.resources import FlowTap
from flowtap.model.contract import Status
from flowtap.model.limits import IDS_IN_A_QUERY

_CONTRACTS_IN_A_MESSAGE = 10
_DESTINATIONS = {"dst_port_id", "monitor_id"}


class ContractCalls:
    connection: Connection

    @property
    def _flowtaps(self) -> Collection[FlowTap]:
        return Collection(self.connection, FlowTap)

    def extension_required(self) -> AbstractContextManager[None]:
        """For a request that is made without this client."""
        return self._flowtaps.extension_required()

    def create_flowtap(self, **attrs: Any) -> FlowTap:
        return self._flowtaps.create(attrs)

    def create_flowtaps(self, data: Iterable[Mapping[str, Any]]) -> list[FlowTap]:
        """Create all of the contracts or none, in one request."""
        return self._flowtaps.create_many(data)

    def flowtaps(self, **filters: Any) -> Iterator[FlowTap]:
        """All pages. A filter's value may be a list, of which any one must hold."""
        return self._flowtaps.each(filters)

    def get_flowtap(self, flowtap: FlowTap | str) -> FlowTap:
        return self._flowtaps.get(flowtap)

    def find_flowtap(self, name_or_id: str) -> FlowTap:
        """Raises ``NotFoundException`` or ``DuplicateResource``."""
        return self._flowtaps.find(name_or_id)

    def update_flowtap(
        self, flowtap: FlowTap | str, *, if_revision: int | None = None, **attrs: Any
    ) -> FlowTap:
        """With ``if_revision``, fail if another change has come in between."""
        return self._flowtaps.update(flowtap, attrs, if_revision)

    def bound_to(self, flowtap: FlowTap, changes: Mapping[str, Any]) -> list[str]:
        """The ids that an update with these changes needs in ``together_with``."""
        if changes.keys() & _DESTINATIONS or not changes.keys() & {"action", "order"}:
            return []
        link = operator.attrgetter(*_DESTINATIONS, "project_id", "provider")
        return [
            other.id
            for other in self.flowtaps(src_port_id=flowtap.src_port_id)
            if other.id != flowtap.id and link(other) == link(flowtap)
        ]

    def delete_flowtap(
        self, flowtap: FlowTap | str, ignore_missing: bool = True
    ) -> None:
        self._flowtaps.delete(flowtap, ignore_missing)

    def set_tags(self, flowtap: FlowTap | str, tags: Iterable[str]) -> None:
        """Replace the contract's tags."""
        self._flowtaps.call("PUT", flowtap, "tags", json={"tags": sorted(set(tags))})

    def flowtap_stats(self, flowtap: FlowTap | str) -> dict[str, Any]:
        """The counters of ``ingress`` and ``egress``, as the API gives them."""
        return dict(self._flowtaps.call("GET", flowtap, "stats")["stats"])

    def wait_for_flowtaps(
        self, flowtaps: Iterable[FlowTap | str], timeout: float = 60
    ) -> list[FlowTap]:
        """Return the contracts once each is ``ACTIVE``, or ``DOWN`` if disabled.

        Raises ``ResourceFailure`` if one is deleted or stays in ``ERROR``, and
        ``ResourceTimeout`` for any other status, ``DOWN`` included, which can pass.
        """
        watched = list(flowtaps)

        def poll() -> list[FlowTap]:
            watched[:] = current = self._refreshed(watched)
            waiting = [flowtap for flowtap in current if not _settled(flowtap)]
            failed = [flowtap for flowtap in waiting if flowtap.status == Status.ERROR]
            if waiting:
                raise NotYet(_describe(failed or waiting), map(id_of, failed))
            return current

        return wait(poll, timeout)

    def _refreshed(self, flowtaps: list[FlowTap | str]) -> list[FlowTap]:
        ids = [id_of(flowtap) for flowtap in flowtaps]
        filters: dict[str, Any] = {"id": ids}
        if len(ids) > IDS_IN_A_QUERY:
            filters = {}
            for name in ("project_id", "owner"):
                values = {getattr(flowtap, name, None) for flowtap in flowtaps}
                if len(values) == 1 and all(values):
                    filters[name] = values.pop()
        found = {flowtap.id: flowtap for flowtap in self.flowtaps(**filters)}
        if gone := [each for each in ids if each not in found]:
            raise exceptions.ResourceFailure(f"flowtap {gone[0]} no longer exists")
        return [found[each] for each in ids]


def _settled(flowtap: FlowTap) -> bool:
    return bool(
        flowtap.status == (Status.ACTIVE if flowtap.admin_state_up else Status.DOWN)
    )


def _describe(flowtaps: list[FlowTap]) -> str:
    parts = [
        f"{flowtap.label} is {flowtap.status}"
        + (f": {flowtap.status_detail}" if flowtap.status_detail else "")
        for flowtap in flowtaps[:_CONTRACTS_IN_A_MESSAGE]
    ]
    if len(flowtaps) > len(parts):
        parts.append(f"and {len(flowtaps) - len(parts)} more")
    return "; ".join(parts)
