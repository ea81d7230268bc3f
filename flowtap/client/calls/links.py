"""The client's methods for links."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from openstack.connection import Connection

from flowtap.client.calls.collection import Collection, id_of
from flowtap.client.resources import FlowTapLink, FlowTapMember, FlowTapMonitor
from flowtap.model.limits import LINKS_IN_A_REQUEST


class LinkCalls:
    connection: Connection

    def links(self, **filters: Any) -> Iterator[FlowTapLink]:
        """As `flowtaps`: who has talked to whom at the watched ports."""
        return Collection(self.connection, FlowTapLink).each(filters)

    def report_links(
        self,
        monitor: FlowTapMonitor | str,
        member: FlowTapMember | str,
        data: Iterable[Mapping[str, Any]],
    ) -> int:
        """For a member's daemon. Returns how many were of ports that are its own."""
        members = Collection(self.connection, FlowTapMember, monitor_id=id_of(monitor))
        stored, rest = 0, map(dict, data)
        while some := list(itertools.islice(rest, LINKS_IN_A_REQUEST)):
            answer = members.call("POST", member, "links", json={"links": some})
            stored += answer.get("stored", 0)
        return stored
