"""What the graph is made from: a project's rows, as the APIs give them."""

import concurrent.futures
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

# Neutron checks its policy for each row, which is most of the page's time.
_LISTS_AT_ONCE = 4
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
    network = connection.network

    def listed(path: str, **query: Any) -> list[Row]:
        key = path.replace("-", "_")
        rows = listing.pages(network, f"/{path}", key, project_id=project_id, **query)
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
    missing = set(withheld)
    with concurrent.futures.ThreadPoolExecutor(_LISTS_AT_ONCE) as pool:
        contracts = pool.submit(listed, "flowtaps")
        ports = pool.submit(listed, "ports", fields=_PORT_FIELDS)
        asked = {n: pool.submit(f) for n, f in optional.items() if n not in missing}
    found = {"ports": ports.result(), "contracts": contracts.result()}
    for name, answer in asked.items():
        try:
            found[name] = answer.result()
        except (exceptions.SDKException, ClientException, CloudError) as error:
            has_no_routers = isinstance(error, exceptions.NotFoundException)
            if not (name == "floating_ips" and has_no_routers):
                missing.add(name)
    return Rows(**found, missing=missing)
