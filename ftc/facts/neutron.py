"""The datasource tables that are made of Neutron's resources, however fetched."""

import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, cast

from ftc.facts.snapshot import as_value
from ftc.language import schema
from ftc.language.values import Row

Item = dict[str, Any]


class Neutron(Protocol):
    """The resources that one project sees, as the API has them."""

    @property
    def ports(self) -> list[Item]: ...

    @property
    def networks(self) -> list[Item]: ...

    @property
    def subnets(self) -> list[Item]: ...

    @property
    def routers(self) -> list[Item]: ...

    @property
    def security_groups(self) -> list[Item]: ...

    @property
    def floating_ips(self) -> list[Item]: ...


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


MONITOR_TABLES: dict[str, Callable[[list[Item]], Rows]] = {
    schema.MONITORS: lambda monitors: (
        (m["id"], m["name"], m["project_id"], m["shared"]) for m in monitors
    ),
    schema.MONITOR_SETTINGS: lambda monitors: (
        (m["id"], m["mode"], m["delivery"], m["selection"]) for m in monitors
    ),
    schema.MONITOR_CAPABILITIES: lambda monitors: (
        (m["id"], capability)
        for m in monitors
        if m.get("capabilities") is not None
        for capability in m["capabilities"] or [None]
    ),
}


def of_port(port: Item | None) -> dict[str, list[Row]]:
    """One port's rows, as a project's member sees them."""
    alone = cast(Neutron, types.SimpleNamespace(ports=[port] if port else []))
    return {t: converted(t, TABLES[t](alone), admin=False) for t in schema.PORT_TABLES}


def converted(table: str, rows: Rows, admin: bool) -> list[Row]:
    if table in schema.ADMIN_COLUMNS and not admin:
        at = schema.TABLES[table].index(schema.ADMIN_COLUMNS[table])
        rows = ((*row[:at], None, *row[at + 1 :]) for row in rows)
    return [tuple(map(as_value, row)) for row in rows]
