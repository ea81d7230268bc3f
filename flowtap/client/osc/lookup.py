"""Turn the names on a command line into the things that they name."""

import argparse
import contextlib
import ipaddress
import re
from typing import Any

from keystoneauth1.exceptions import EndpointNotFound
from openstack import exceptions
from osc_lib.command import command
from osc_lib.exceptions import CommandError

from flowtap.client.api import Client
from flowtap.client.resources import FlowTapMember, FlowTapMonitor
from flowtap.model.ids import as_uuid


class NoSuchPort(CommandError):
    pass


def client_of(running: command.Command) -> Client:
    manager: Any = running.app.client_manager
    client: Client = manager.flowtap
    return client


def find_port(client: Client, name_or_id: str, project_id: str | None = None) -> Any:
    """An admin sees every project's ports, so a project narrows down a name."""
    if not name_or_id:
        # An empty name would match any port that has no name.
        raise CommandError("The port's name or ID is empty")
    network: Any = client.connection.network
    scope = {"project_id": project_id} if project_id else {}
    found = (
        list(network.ports(id=name_or_id))
        or (scope and list(network.ports(name=name_or_id, **scope)))
        or list(network.ports(name=name_or_id))
    )
    if not found:
        return _by_address_or_server(client, name_or_id, project_id)
    if len(found) > 1:
        raise CommandError(
            f"{len(found)} ports are named '{name_or_id}'; use an ID, "
            f"such as {found[0].id} or {found[1].id}"
        )
    return found[0]


def _by_address_or_server(client: Client, text: str, project_id: str | None) -> Any:
    network: Any = client.connection.network
    try:
        address = str(ipaddress.ip_address(text))
    except ValueError:
        subject = f"The server '{text}' has"
        servers = [text] if as_uuid(text) else _servers(client, text)
        found = [port for id in servers for port in network.ports(device_id=id)]
    else:
        subject = f"The address {text} is at"
        floating = []
        # A cloud without routers has no such resource.
        with contextlib.suppress(exceptions.NotFoundException):
            floating = [ip.port_id for ip in network.ips(floating_ip_address=address)]
        by = (
            {"id": floating[0]}
            if any(floating)
            else {"fixed_ips": f"ip_address={address}"}
        )
        found = list(network.ports(**by))
    found = [port for port in found if port.project_id == project_id] or found
    if not found:
        raise NoSuchPort(
            f"No port has the name or ID '{text}', nor is it an address or a server"
        )
    if found[1:]:
        choices = ", ".join(port.name or port.id for port in found[:5])
        raise CommandError(f"{subject} {len(found)} ports; give one of {choices}")
    return found[0]


def _servers(client: Client, name: str) -> list[str]:
    """Nova takes the name for a regular expression."""
    with contextlib.suppress(exceptions.SDKException, EndpointNotFound):
        compute: Any = client.connection.compute
        found = compute.servers(details=False, name=re.escape(name))
        return [server.id for server in found if server.name == name]
    return []


def port_filter(
    client: Client, port: str | None, project_id: str | None
) -> dict[str, str]:
    """Alerts, links and logs outlive their port, whose ID must still work."""
    if port is None:
        return {}
    return {"port_id": as_uuid(port) or find_port(client, port, project_id).id}


def pod_filter(pod: str | None) -> dict[str, str]:
    if pod is None:
        return {}
    if "/" not in pod and not as_uuid(pod):
        raise CommandError(f"Give the pod as NAMESPACE/NAME or by its uid, not {pod!r}")
    return {"pod" if "/" in pod else "pod_uid": pod}


def find_member(
    client: Client, monitor: FlowTapMonitor | str, name_or_id: str
) -> FlowTapMember:
    """Members need no name, so their port's will do too."""
    try:
        return client.find_member(monitor, name_or_id)
    except exceptions.NotFoundException:
        if not name_or_id:
            raise
        network: Any = client.connection.network
        ports = [*network.ports(id=name_or_id), *network.ports(name=name_or_id)]
        ids = {name_or_id, *(port.id for port in ports)}
        found = [m for m in client.members(monitor) if m.port_id in ids]
        if len(found) != 1:
            raise
        return found[0]


def project_attribute(client: Client, args: argparse.Namespace) -> dict[str, Any]:
    """The ``project_id`` of ``--project``, if that was given."""
    project_id = find_project_id(client, args)
    return {"project_id": project_id} if project_id else {}


def find_project_id(client: Client, args: argparse.Namespace) -> str | None:
    if args.project is None:
        return None
    identity: Any = client.connection.identity
    try:
        scope = {}
        if args.project_domain:
            domain = identity.find_domain(args.project_domain, ignore_missing=False)
            scope["domain_id"] = domain.id
        return str(
            identity.find_project(args.project, ignore_missing=False, **scope).id
        )
    except exceptions.ForbiddenException:
        # Few users may search Keystone, but each knows their own project.
        own = client.connection.current_project
        if args.project in (own.id, own.name):
            return str(own.id)
        return str(args.project)
