"""Find the monitors that a project may send to."""

from collections.abc import Iterable

from flowtap.client.api import Client
from flowtap.client.resources import FlowTapMonitor
from flowtap.dashboard import markup


def by(client: Client, project_id: str) -> list[FlowTapMonitor]:
    """Its own and the shared ones, although an admin's token sees all."""
    found = (m for m in client.monitors() if m.shared or m.project_id == project_id)
    return sorted(found, key=lambda monitor: (monitor.name.casefold(), monitor.id))


def names(client: Client, ids: Iterable[str | None]) -> dict[str, str]:
    if not any(ids):
        return {}
    return {m.id: markup.name_of(m) for m in client.monitors(fields=["id", "name"])}
