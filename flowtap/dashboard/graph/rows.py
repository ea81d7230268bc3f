"""What the graph is made from: a project's rows, as the APIs give them."""

import datetime
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keystoneauth1.exceptions import ClientException
from openstack import exceptions
from openstack.connection import Connection

from ftc.cloud import listing
from ftc.errors import CloudError

Row = Mapping[str, Any]

_PORT_FIELDS = [
    *("id", "project_id", "name", "network_id", "device_id", "device_owner"),
    *("fixed_ips", "allowed_address_pairs", "tags"),
]


@dataclass(frozen=True)
class Rows:
    ports: Sequence[Row] = ()
    contracts: Sequence[Row] = ()
    links: Sequence[Row] = ()
    alerts: Sequence[Row] = ()
    books: Sequence[Row] = ()
    servers: Sequence[Row] = ()
    floating_ips: Sequence[Row] = ()
    #: The names of the fields above that could not be read.
    missing: Collection[str] = ()

    @property
    def of_pods(self) -> list[Row]:
        return [row for row in (*self.links, *self.alerts) if row.get("pod")]


def fetch(
    connection: Connection,
    project_id: str,
    since: datetime.datetime,
    *,
    has_servers: bool,
    withheld: Collection[str] = (),
) -> Rows:
    """With one list for each field. Only the ports and the contracts must be had."""

    def listed(path: str, **query: Any) -> list[Row]:
        key = path.replace("-", "_")
        rows = listing.pages(
            connection.network, f"/{path}", key, project_id=project_id, **query
        )
        return list(rows)

    recent = since.isoformat()
    optional = {
        "links": lambda: listed("flowtap-links", seen_since=recent, provider=False),
        "alerts": lambda: listed("flowtap-alerts", seen_since=recent),
        "books": lambda: listed("flowtap-address-books"),
        "floating_ips": lambda: listed("floatingips"),
    }
    if has_servers:
        optional["servers"] = lambda: list(
            listing.pages(connection.compute, "/servers", "servers")
        )
    found = {
        "ports": listed("ports", fields=_PORT_FIELDS),
        "contracts": listed("flowtaps"),
    }
    missing = set(withheld)
    for name in optional.keys() - missing:
        try:
            found[name] = optional[name]()
        except (exceptions.SDKException, ClientException, CloudError) as error:
            has_no_routers = isinstance(error, exceptions.NotFoundException)
            if not (name == "floating_ips" and has_no_routers):
                missing.add(name)
    return Rows(**found, missing=missing)
