"""The monitors that a project may use, their members, and the tables made of them."""

from collections.abc import Callable, Iterable
from functools import cached_property

from openstack.connection import Connection
from openstack.exceptions import NotFoundException

from ftc.cloud import listing
from ftc.cloud.listing import Item
from ftc.language import schema
from ftc.scope import Scope

_PATH = "/flowtap-monitors"


class Monitors:
    """Fetches each collection at most once, and only when it is asked for."""

    def __init__(self, connection: Connection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    @cached_property
    def _listed(self) -> list[Item] | None:
        network = self._connection.network
        try:
            return list(
                listing.pages(network, _PATH, "flowtap_monitors", limit=listing.PAGE)
            )
        except NotFoundException:
            return None

    @property
    def offered(self) -> bool:
        """False if the cloud's FlowTap is too old for monitors."""
        return self._listed is not None

    @property
    def visible(self) -> list[Item]:
        return [
            monitor
            for monitor in self._listed or ()
            if monitor["shared"] or self._scope.holds(monitor["project_id"])
        ]

    def members(self, monitor_id: str) -> list[Item]:
        """Only for an admin's scope: the token may see more than a tenant should."""
        if not self._scope.admin:
            raise ValueError("members are for admins")
        network, path = self._connection.network, f"{_PATH}/{monitor_id}/members"
        try:
            return list(listing.pages(network, path, "members", limit=listing.PAGE))
        except NotFoundException:
            return []  # The monitor has just been deleted.


Rows = Iterable[tuple[object, ...]]


def _member_load(monitors: Monitors) -> Rows:
    for monitor in monitors.visible:
        for member in monitors.members(monitor["id"]):
            ids = {"monitor_id": monitor["id"], "member_id": member["id"]}
            known = {**(member["load"] or {}), **member, **ids}
            yield tuple(map(known.get, schema.TABLES[schema.MEMBER_LOAD]))


TABLES: dict[str, Callable[[Monitors], Rows]] = {
    schema.MONITORS: lambda monitors: (
        (m["id"], m["name"], m["project_id"], m["shared"]) for m in monitors.visible
    ),
    schema.MONITOR_SETTINGS: lambda monitors: (
        (m["id"], m["mode"], m["delivery"], m["selection"]) for m in monitors.visible
    ),
    schema.MEMBER_LOAD: _member_load,
}
