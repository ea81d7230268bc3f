"""Name ports after their VMs."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from openstack.connection import Connection

from flowtap.dashboard.login import FAILURES
from ftc.cloud import listing

LOG = logging.getLogger(__name__)

FIELDS = ["id", "name", "device_id", "device_owner", "fixed_ips"]


@dataclasses.dataclass(frozen=True)
class NamedPort:
    id: str
    #: Its VM's name, or else its own.
    name: str
    #: What tells it from the VM's other ports.
    details: tuple[str, ...] = ()
    is_vm: bool = False

    @classmethod
    def of(cls, item: Mapping[str, Any], servers: Mapping[str, str]) -> "NamedPort":
        is_vm = item["device_owner"].startswith("compute:")
        server = servers.get(item["device_id"]) if is_vm else None
        name = server or item["name"] or item["device_owner"] or f"({item['id'][:8]})"
        own = [item["name"]] if item["name"] not in ("", name) else []
        addresses = [fixed["ip_address"] for fixed in item["fixed_ips"][:1]]
        return cls(item["id"], name, (*own, *addresses), is_vm)

    @property
    def label(self) -> str:
        """No other port has it."""
        return f"{self.name} ({', '.join([*self.details, self.id[:8]])})"


def named(
    connection: Connection, items: list[listing.Item], project_id: str
) -> list[NamedPort]:
    has_vms = any(item["device_owner"].startswith("compute:") for item in items)
    servers = _servers(connection, project_id) if has_vms else {}
    return [NamedPort.of(item, servers) for item in items]


def _servers(connection: Connection, project_id: str) -> dict[str, str]:
    """Their names by id. Ports can be shown and chosen without them."""
    if not connection.config.get_endpoint_from_catalog("compute"):
        return {}
    query: dict[str, Any] = {"limit": listing.PAGE}
    if project_id != connection.current_project_id:
        query |= {"all_tenants": 1, "project_id": project_id}
    try:
        found = listing.pages(connection.compute, "/servers", "servers", **query)
        return {server["id"]: server["name"] for server in found}
    except FAILURES as error:
        LOG.warning("Showing ports without their instances' names: %s", error)
        return {}
