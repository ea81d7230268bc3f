"""The client's methods for the logs of a monitor."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from openstack import exceptions
from openstack.connection import Connection

from flowtap.client.calls.collection import Collection, id_of
from flowtap.client.resources import FlowTapLogQuery, FlowTapMember, FlowTapMonitor
from flowtap.model.contract import Status

_POLL_SECONDS = 0.1


def _fail(message: str) -> None:
    raise exceptions.ResourceFailure(message)


class LogCalls:
    connection: Connection

    def log_page(self, monitor: FlowTapMonitor | str, **terms: Any) -> FlowTapLogQuery:
        """Its ``next`` is the following page's ``marker``. It may have no records."""
        queries = Collection(self.connection, FlowTapLogQuery)
        query = queries.create({"monitor_id": id_of(monitor), **terms})
        while query.status == Status.BUILD:
            time.sleep(_POLL_SECONDS)
            query = queries.get(query)
        return query

    def logs(
        self,
        monitor: FlowTapMonitor | str,
        warn: Callable[[str], None] = _fail,
        **terms: Any,
    ) -> Iterator[dict[str, Any]]:
        """The records of all pages, each with ``log``, ``time`` and ``record``.

        If a member does not answer, ``warn`` is told, or else ``ResourceFailure`` is
        raised.
        """
        marker: str | None = ""
        while marker is not None:
            page = self.log_page(monitor, marker=marker, **terms)
            if page.silent_members:
                warn(
                    f"{page.silent_members} of the monitor's members did not answer, "
                    "so records may be missing"
                )
            yield from page.records
            marker = page.next

    def exchange_log_pages(
        self, monitor_id: str, member_id: str, pages: list[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        """For a member's daemon. Returns the queries that it has yet to answer."""
        members = Collection(self.connection, FlowTapMember, monitor_id=monitor_id)
        answer = members.call("POST", member_id, "log-pages", json={"pages": pages})
        return list(answer["queries"])
