"""Find the monitors that a project may send to, and name them."""

from collections.abc import Iterable

from django.http import HttpRequest

from flowtap.client.api import Client
from flowtap.client.resources import FlowTapMonitor
from flowtap.dashboard import api, markup, paging
from flowtap.dashboard.ports import Ports


def by(client: Client, project_id: str) -> list[FlowTapMonitor]:
    """Its own and the shared ones, although an admin's token sees all."""
    found = (m for m in client.monitors() if m.shared or m.project_id == project_id)
    return sorted(found, key=lambda monitor: (monitor.name.casefold(), monitor.id))


def names(client: Client, ids: Iterable[str | None]) -> dict[str, str]:
    return {m.id: markup.name_of(m) for m in paging.among(client.monitors, ids)}


def member(request: HttpRequest, monitor_id: str | None, id: str | None) -> object:
    """Its name or, if it has gone, its id."""
    if not (monitor_id and id):
        return id
    try:
        found = api.client(request).get_member(monitor_id, id)
    except api.FAILURES:
        return id
    ports = Ports.among(request, [found.port_id], request.user.project_id)
    return markup.text(ports.name_member(found))
