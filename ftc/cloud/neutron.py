"""Neutron's resources as one project sees them."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from openstack.connection import Connection

from flowtap.model.limits import IDS_IN_A_QUERY
from ftc.cloud import listing
from ftc.cloud.listing import Item
from ftc.scope import Scope

_PORT_FIELDS = (
    *("id", "project_id", "name", "network_id", "mac_address", "admin_state_up"),
    *("status", "device_id", "device_owner", "fixed_ips", "security_groups", "tags"),
    "binding:host_id",
)


def ports(connection: Connection, scope: Scope, **query: Any) -> list[Item]:
    return _own(connection, scope, "ports", fields=_PORT_FIELDS, **query)


def _list(connection: Connection, collection: str, **query: Any) -> Iterator[Item]:
    proxy, key = connection.network, collection.replace("-", "_")
    return listing.pages(proxy, f"/{collection}", key, limit=listing.PAGE, **query)


def _own(
    connection: Connection, scope: Scope, collection: str, **query: Any
) -> list[Item]:
    if scope.project_id is not None:
        query["project_id"] = scope.project_id
    items = _list(connection, collection, **query)
    return [item for item in items if scope.holds(item["project_id"])]


class Neutron:
    """Fetches each collection at most once, and only when it is asked for."""

    def __init__(self, connection: Connection, scope: Scope, token: Scope) -> None:
        self._connection = connection
        self._scope = scope
        # Whether Neutron answers for someone who sees more than the project does.
        self._sees_more = token.admin or token.project_id != scope.project_id
        self._list = partial(_list, connection)
        self._own = partial(_own, connection, scope)

    def _having(self, collection: str, field: str, ids: Iterable[str]) -> list[Item]:
        wanted = sorted(ids)
        return [
            item
            for at in range(0, len(wanted), IDS_IN_A_QUERY)
            if (some := wanted[at : at + IDS_IN_A_QUERY])
            for item in self._list(collection, **{field: some})
            if item[field] in some
        ]

    @cached_property
    def ports(self) -> list[Item]:
        return ports(self._connection, self._scope)

    @cached_property
    def networks(self) -> list[Item]:
        if self._scope.project_id is None:
            return self._own("networks")
        if not self._sees_more:
            return [
                network
                for network in self._list("networks")
                if self._scope.holds(network["project_id"])
                or network["shared"]
                or network.get("router:external")
            ]
        # Neutron works `shared` out for the caller's project, so ask who has access.
        targets = ["*", self._scope.project_id]
        grants = [
            grant
            for grant in self._list(
                "rbac-policies", object_type="network", target_tenant=targets
            )
            if grant["object_type"] == "network" and grant["target_tenant"] in targets
        ]
        shared = {g["object_id"] for g in grants if g["action"] == "access_as_shared"}
        own = self._own("networks")
        others = {g["object_id"] for g in grants} - {network["id"] for network in own}
        networks = own + self._having("networks", "id", others)
        return [{**network, "shared": network["id"] in shared} for network in networks]

    @cached_property
    def subnets(self) -> list[Item]:
        subnets = self._own("subnets")
        if self._scope.project_id is not None:
            visible = (network["id"] for network in self.networks)
            subnets += self._having("subnets", "network_id", visible)
        return list({subnet["id"]: subnet for subnet in subnets}.values())

    @cached_property
    def routers(self) -> list[Item]:
        return self._own("routers")

    @cached_property
    def security_groups(self) -> list[Item]:
        return self._own("security-groups")

    @cached_property
    def floating_ips(self) -> list[Item]:
        return self._own("floatingips")
