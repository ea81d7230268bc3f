"""Fetch datasource tables: each one whole, or none at all."""

from collections.abc import Iterable

from openstack.connection import Connection

from ftc.cloud import listing, monitors, neutron, nova, session
from ftc.cloud.listing import Item
from ftc.errors import CloudError, FtcError
from ftc.facts import neutron as neutron_tables
from ftc.language import schema
from ftc.language.values import Row
from ftc.scope import Scope

_PROJECTS = "keystonev3:projects"
_ROUTER_TABLES = {
    *("neutronv2:routers", "neutronv2:floating_ips"),
    *("neutronv2:external_gateway_infos", "neutronv2:external_fixed_ips"),
}


def fetch(
    connection: Connection,
    tables: Iterable[str],
    scope: Scope,
    *,
    for_plan: bool = False,
    ports: list[Item] | None = None,
) -> dict[str, list[Row]]:
    """The scope decides what the rows hold, even if the token is an admin's.

    ``for_plan`` adds the ports and the monitors. ``ports`` are the scope's, if the
    caller has them already.
    """
    token = session.token_scope(connection)
    network = neutron.Neutron(connection, scope, token)
    if ports is not None:
        network.ports = ports
    compute = nova.Nova(connection, scope, token, network)
    flowtap = monitors.Monitors(connection, scope)
    if for_plan:
        tables = {*tables, schema.PORTS, *schema.MONITOR_TABLES}
    tables = sorted(tables)
    for table, reason in unavailable(connection, tables, scope).items():
        raise FtcError(f"cannot read {table}: {reason}")
    facts = {}
    for table in tables:
        try:
            with session.failing_as(f"read {table}"):
                if table in neutron_tables.TABLES:
                    rows = neutron_tables.TABLES[table](network)
                elif table in nova.TABLES:
                    rows = nova.TABLES[table](compute)
                elif table in neutron_tables.MONITOR_TABLES:
                    rows = neutron_tables.MONITOR_TABLES[table](flowtap.visible)
                elif table == schema.MEMBER_LOAD:
                    rows = monitors.member_load(flowtap)
                else:
                    rows = _projects(connection, scope)
                facts[table] = neutron_tables.converted(table, rows, scope.admin)
        except KeyError as error:
            raise CloudError(
                f"cannot read {table}: the cloud's answer lacks the field {error}; "
                "its policy may hide that from you"
            ) from None
    return facts


def unavailable(
    connection: Connection, tables: Iterable[str], scope: Scope
) -> dict[str, str]:
    """Those of the tables that this cloud or scope cannot have, and why."""
    reasons = {}
    for table in tables:
        with session.failing_as(f"read {table}"):
            if table in schema.ADMIN_TABLES and not scope.admin:
                reasons[table] = "it is for admins"
            elif table in schema.CLUSTER_TABLES:
                reasons[table] = "it is a Kubernetes cluster's, not the cloud's"
            elif table in nova.TABLES and not _has_nova(connection):
                reasons[table] = (
                    "this cloud has no compute service (Nova) in its catalog; select "
                    "ports through neutronv2: tables or flowtap:port_tags instead"
                )
            elif table in _ROUTER_TABLES and not _has_routers(connection):
                reasons[table] = "this cloud's Neutron has no 'router' extension"
    return reasons


def _has_nova(connection: Connection) -> bool:
    config = connection.config
    return bool(
        config.get_endpoint("compute") or config.get_endpoint_from_catalog("compute")
    )


def _has_routers(connection: Connection) -> bool:
    return bool(connection.network.get("/extensions/router").status_code != 404)


def _projects(connection: Connection, scope: Scope) -> neutron_tables.Rows:
    identity = connection.identity
    if scope.project_id is None:
        projects = list(listing.pages(identity, "/projects", "projects"))
    else:
        projects = [listing.get(identity, f"/projects/{scope.project_id}")["project"]]
    columns = schema.TABLES[_PROJECTS]
    return (tuple({"description": "", **p}[c] for c in columns) for p in projects)
