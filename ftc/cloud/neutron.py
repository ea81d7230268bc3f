"""Neutron's resources as one project sees them, and the tables made of them."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from openstack.connection import Connection

from ftc.cloud import listing
from ftc.cloud.listing import Item
from ftc.language import schema
from ftc.scope import Scope

_IDS_IN_A_QUERY = 50
_PORT_FIELDS = (
    *("id", "project_id", "name", "network_id", "mac_address", "admin_state_up"),
    *("status", "device_id", "device_owner", "fixed_ips", "security_groups", "tags"),
    "binding:host_id",
)


class Neutron:
    """Fetches each collection at most once, and only when it is asked for."""

    def __init__(self, connection: Connection, scope: Scope, token: Scope) -> None:
        self._connection = connection
        self._scope = scope
        # Whether Neutron answers for someone who sees more than the project does.
        self._sees_more = token.admin or token.project_id != scope.project_id

    def _list(self, collection: str, **query: Any) -> Iterator[Item]:
        proxy, key = self._connection.network, collection.replace("-", "_")
        return listing.pages(proxy, f"/{collection}", key, limit=listing.PAGE, **query)

    def _own(self, collection: str, **query: Any) -> list[Item]:
        if self._scope.project_id is not None:
            query["project_id"] = self._scope.project_id
        items = self._list(collection, **query)
        return [item for item in items if self._scope.holds(item["project_id"])]

    def _having(self, collection: str, field: str, ids: Iterable[str]) -> list[Item]:
        wanted = sorted(ids)
        return [
            item
            for at in range(0, len(wanted), _IDS_IN_A_QUERY)
            if (some := wanted[at : at + _IDS_IN_A_QUERY])
            for item in self._list(collection, **{field: some})
            if item[field] in some
        ]

    @cached_property
    def ports(self) -> list[Item]:
        return self._own("ports", fields=_PORT_FIELDS)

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


Rows = Iterable[tuple[object, ...]]


def _columns(table: str, items: Iterable[Item]) -> Rows:
    """For a table whose columns have the names of the API's fields."""
    names = schema.TABLES[f"neutronv2:{table}"]
    fields = ["project_id" if name == "tenant_id" else name for name in names]
    return (tuple(item[field] for field in fields) for item in items)


def _nested(items: Iterable[Item], field: str, *keys: str) -> Rows:
    """The owner's id with each element of a list, or with those keys of each."""
    return (
        (item["id"], *([element[key] for key in keys] if keys else [element]))
        for item in items
        for element in item[field]
    )


def _gateways(neutron: Neutron) -> Iterator[Item]:
    for router in neutron.routers:
        if gateway := router["external_gateway_info"]:
            yield {"enable_snat": None, **gateway, "id": router["id"]}


TABLES: dict[str, Callable[[Neutron], Rows]] = {
    "neutronv2:networks": lambda n: _columns("networks", n.networks),
    "neutronv2:ports": lambda n: _columns("ports", n.ports),
    "neutronv2:fixed_ips": lambda n: _nested(
        n.ports, "fixed_ips", "ip_address", "subnet_id"
    ),
    "neutronv2:security_group_port_bindings": lambda n: _nested(
        n.ports, "security_groups"
    ),
    "neutronv2:subnets": lambda n: _columns("subnets", n.subnets),
    "neutronv2:allocation_pools": lambda n: _nested(
        n.subnets, "allocation_pools", "start", "end"
    ),
    "neutronv2:dns_nameservers": lambda n: _nested(n.subnets, "dns_nameservers"),
    "neutronv2:host_routes": lambda n: _nested(
        n.subnets, "host_routes", "destination", "nexthop"
    ),
    "neutronv2:routers": lambda n: _columns(
        "routers", ({"distributed": None, **router} for router in n.routers)
    ),
    "neutronv2:external_gateway_infos": lambda n: (
        (g["id"], g["network_id"], g["enable_snat"]) for g in _gateways(n)
    ),
    "neutronv2:external_fixed_ips": lambda n: _nested(
        _gateways(n), "external_fixed_ips", "subnet_id", "ip_address"
    ),
    "neutronv2:security_groups": lambda n: _columns(
        "security_groups", n.security_groups
    ),
    "neutronv2:security_group_rules": lambda n: _columns(
        "security_group_rules",
        (rule for group in n.security_groups for rule in group["security_group_rules"]),
    ),
    "neutronv2:floating_ips": lambda n: _columns("floating_ips", n.floating_ips),
    "flowtap:port_tags": lambda n: _nested(n.ports, "tags"),
    "flowtap:port_hosts": lambda n: (
        (port["id"], host) for port in n.ports if (host := port["binding:host_id"])
    ),
}
