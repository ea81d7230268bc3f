"""Fetch what placement must know of a monitor. It takes an admin's token."""

from collections.abc import Collection, Iterator

from openstack.connection import Connection

from flowtap.model.limits import IDS_IN_A_QUERY
from flowtap.model.monitor import MemberSelection
from ftc.cloud import listing
from ftc.cloud.listing import Item
from ftc.cloud.monitors import Monitors
from ftc.cloud.session import failing_as
from ftc.placement.pool import Pool
from ftc.scope import Scope

_EVERYWHERE = Scope(None, admin=True)
_HOST = "binding:host_id"


def placed_monitors(connection: Connection) -> list[str]:
    """The others spread their traffic by themselves."""
    with failing_as("list the monitors"):
        visible = Monitors(connection, _EVERYWHERE).visible
    return [m["id"] for m in visible if m["selection"] == MemberSelection.LOCAL]


def members(connection: Connection, monitor_id: str) -> list[Item]:
    with failing_as(f"list the members of monitor {monitor_id}"):
        return Monitors(connection, _EVERYWHERE).members(monitor_id)


def fetch(
    connection: Connection, monitor_id: str, ports: Collection[str] | None = None
) -> Pool:
    """With the contracts of these source ports, or of all."""
    with failing_as(f"read the contracts of monitor {monitor_id}"):
        if ports is None:
            found = _list(connection, "flowtaps", monitor_id=monitor_id)
        else:
            found = having(
                connection, "flowtaps", "src_port_id", ports, monitor_id=monitor_id
            )
        contracts = [each for each in found if each["monitor_id"] == monitor_id]
        sources = {contract["src_port_id"] for contract in contracts}
        bound = having(connection, "ports", "id", sources, fields=["id", _HOST])
        hosts = {port["id"]: port[_HOST] for port in bound if port.get(_HOST)}
    return Pool(monitor_id, [*members(connection, monitor_id)], [*contracts], hosts)


def having(
    connection: Connection,
    collection: str,
    field: str,
    values: Collection[str],
    **query: object,
) -> Iterator[Item]:
    wanted = sorted(values)
    for at in range(0, len(wanted), IDS_IN_A_QUERY):
        some = {field: wanted[at : at + IDS_IN_A_QUERY]}
        yield from _list(connection, collection, **query, **some)


def _list(connection: Connection, collection: str, **query: object) -> Iterator[Item]:
    path, more = f"/{collection}", {"limit": listing.PAGE, **query}
    return listing.pages(connection.network, path, collection, None, **more)
