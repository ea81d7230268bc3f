"""Nova's resources as one project sees them, and the tables made of them."""

import urllib.parse
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import openstack.exceptions
from openstack.connection import Connection

from ftc.cloud import listing
from ftc.cloud.listing import Item
from ftc.cloud.neutron import Neutron
from ftc.errors import CloudError
from ftc.facts.neutron import Rows
from ftc.scope import Scope

# The first with tags. From 2.47 a server no longer tells its flavor's id.
_MICROVERSION = "2.26"


class Nova:
    def __init__(
        self, connection: Connection, scope: Scope, token: Scope, neutron: Neutron
    ) -> None:
        self._connection = connection
        self._scope = scope
        self._token = token
        self._neutron = neutron

    def list(self, path: str, key: str, **query: Any) -> Iterator[Item]:
        proxy = self._connection.compute
        return listing.pages(proxy, path, key, _MICROVERSION, **query)

    @cached_property
    def servers(self) -> tuple[Item, ...]:
        query: Item = {"limit": listing.PAGE}
        if self._scope.project_id != self._token.project_id:
            query["all_tenants"] = 1
            if self._scope.project_id:
                query["project_id"] = self._scope.project_id
        found = {s["id"]: s for s in self.list("/servers/detail", "servers", **query)}
        # Nova lists what it can and says nothing of a cell that is down. Asked for
        # one server of that cell, it fails; Neutron tells which to ask for.
        for port in self._neutron.ports:
            device = port["device_id"]
            is_server = port["device_owner"].startswith("compute:")
            if is_server and device and device not in found:
                found[device] = self._server(device)
        return tuple(
            server
            for server in found.values()
            if server and self._scope.holds(server["tenant_id"])
        )

    def _server(self, server_id: str) -> Item:
        path = f"/servers/{urllib.parse.quote(server_id, safe='')}"
        try:
            body = listing.get(self._connection.compute, path, _MICROVERSION)
        except openstack.exceptions.HttpException as error:
            if error.status_code in (400, 403, 404):
                return {}
            raise CloudError(
                f"Nova's list lacks server {server_id}, which has a port, and Nova "
                f"cannot show it either; is a cell down? ({error})"
            ) from error
        return dict(body.get("server") or {})

    def flavors(self) -> Iterator[Item]:
        query = {"is_public": "none"} if self._token.admin else {}
        for flavor in self.list("/flavors/detail", "flavors", **query):
            if not self._token.admin or self._may_use(flavor):
                yield flavor

    def _may_use(self, flavor: Item) -> bool:
        if self._scope.project_id is None or flavor["os-flavor-access:is_public"]:
            return True
        path = f"/flavors/{urllib.parse.quote(flavor['id'], safe='')}/os-flavor-access"
        grants = self.list(path, "flavor_access")
        return any(self._scope.holds(grant["tenant_id"]) for grant in grants)

    def server_rows(self) -> Rows:
        for s in self.servers:
            host = "OS-EXT-SRV-ATTR:hypervisor_hostname"
            yield (
                *(s["id"], s["name"], s["hostId"], s["status"], s["tenant_id"]),
                # A server that boots from a volume has "" for its image.
                *(s["user_id"], (s["image"] or {}).get("id"), s["flavor"]["id"]),
                s["OS-EXT-AZ:availability_zone"],
                s[host] if self._scope.admin else None,
                s["created"],
            )


def _addresses(nova: Nova) -> Rows:
    return (
        (
            *(server["id"], network, address["addr"], address["version"]),
            *(address["OS-EXT-IPS-MAC:mac_addr"], address["OS-EXT-IPS:type"]),
        )
        for server in nova.servers
        for network, addresses in server["addresses"].items()
        for address in addresses
    )


def _fields(path: str, key: str, *fields: str) -> Callable[[Nova], Rows]:
    return lambda nova: (
        tuple(item[field] for field in fields) for item in nova.list(path, key)
    )


TABLES: dict[str, Callable[[Nova], Rows]] = {
    "nova:servers": Nova.server_rows,
    "nova:servers.addresses": _addresses,
    "nova:tags": lambda n: ((s["id"], tag) for s in n.servers for tag in s["tags"]),
    "nova:flavors": lambda nova: (
        (
            *(f["id"], f["name"], f["vcpus"], f["ram"], f["disk"]),
            *(f["OS-FLV-EXT-DATA:ephemeral"], f.get("rxtx_factor")),
        )
        for f in nova.flavors()
    ),
    "nova:services": _fields(
        *("/os-services", "services", "id", "binary", "host", "zone", "status"),
        *("state", "updated_at", "disabled_reason"),
    ),
    "nova:hypervisors": _fields(
        "/os-hypervisors", "hypervisors", "hypervisor_hostname", "id", "state", "status"
    ),
    "nova:availability_zones": lambda nova: (
        (zone["zoneName"], zone["zoneState"]["available"])
        for zone in nova.list("/os-availability-zone", "availabilityZoneInfo")
    ),
}
