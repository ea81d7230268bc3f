"""The monitors that a project may use, and their members."""

from functools import cached_property

from openstack.connection import Connection
from openstack.exceptions import NotFoundException

from ftc.cloud import listing
from ftc.cloud.listing import Item
from ftc.facts.neutron import Rows
from ftc.language import schema
from ftc.scope import Scope

_PATH = "/flowtap-monitors"


class Monitors:
    """Fetches each collection at most once, and only when it is asked for."""

    def __init__(self, connection: Connection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope

    @cached_property
    def visible(self) -> list[Item]:
        network = self._connection.network
        listed = listing.pages(network, _PATH, "flowtap_monitors", limit=listing.PAGE)
        return [m for m in listed if m["shared"] or self._scope.holds(m["project_id"])]

    def members(self, monitor_id: str) -> list[Item]:
        """Only for an admin's scope: the token may see more than a tenant should."""
        if not self._scope.admin:
            raise ValueError("members are for admins")
        network, path = self._connection.network, f"{_PATH}/{monitor_id}/members"
        try:
            return list(listing.pages(network, path, "members", limit=listing.PAGE))
        except NotFoundException:
            return []  # The monitor has just been deleted.


def member_load(monitors: Monitors) -> Rows:
    for monitor in monitors.visible:
        for member in monitors.members(monitor["id"]):
            ids = {"monitor_id": monitor["id"], "member_id": member["id"]}
            known = {**(member["load"] or {}), **member, **ids}
            yield tuple(map(known.get, schema.TABLES[schema.MEMBER_LOAD]))
