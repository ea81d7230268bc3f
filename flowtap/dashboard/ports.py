"""Show ports, and offer them in a form, by the names of their VMs."""

from collections.abc import Iterable
from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _
from openstack.connection import Connection

from flowtap.client.resources import FlowTapMember
from flowtap.dashboard import api, markup
from flowtap.dashboard.naming import FIELDS, NamedPort, named
from flowtap.model.limits import IDS_IN_A_QUERY
from ftc.cloud import listing

Choices = list[tuple[str, Any]]


class Ports:
    """Some ports, fetched together."""

    def __init__(self, found: Iterable[NamedPort] = ()) -> None:
        self._by_id = {port.id: port for port in found}

    @classmethod
    def of_project(cls, request: HttpRequest, project_id: str) -> "Ports":
        connection = api.connection(request)
        items = _list(connection, project_id=project_id)
        usable = [
            item for item in items if item["device_owner"] != "network:floatingip"
        ]
        return cls(named(connection, usable, project_id))

    @classmethod
    def among(
        cls, request: HttpRequest, ids: Iterable[str | None], project_id: str
    ) -> "Ports":
        # A policy can give anything as a port's id.
        wanted = sorted({id for id in ids if id and len(id) == 36 and id.isascii()})
        connection = api.connection(request)
        items = []
        for start in range(0, len(wanted), IDS_IN_A_QUERY):
            items += _list(connection, id=wanted[start : start + IDS_IN_A_QUERY])
        return cls(named(connection, items, project_id))

    def choices(self, prefix: str = "") -> Choices:
        """For a select, in groups."""
        ordered = sorted(self._by_id.values(), key=lambda port: port.label.casefold())
        groups = [
            (title, [(prefix + p.id, p.label) for p in ordered if p.is_vm == is_vm])
            for title, is_vm in ((_("Instances"), True), (_("Other ports"), False))
        ]
        return [(title, options) for title, options in groups if options]

    def __contains__(self, id: str) -> bool:
        return id in self._by_id

    def __getitem__(self, id: str) -> NamedPort:
        return self._by_id[id]

    def label(self, id: str) -> str:
        return self._by_id[id].label if id in self._by_id else id

    def name_member(self, member: FlowTapMember) -> str:
        """One that has no name goes by the port or the sensor that was given."""
        if not member.name and member.port_id in self:
            return self.label(member.port_id)
        return str(member.name or member.remote or markup.name_of(member))

    def show(self, id: str) -> SafeString:
        if id not in self._by_id:
            return markup.text(id)
        port = self._by_id[id]
        url = reverse("horizon:project:networks:ports:detail", args=[id])
        details = markup.note(", ".join(port.details))
        return markup.joined(markup.link(url, port.name), details)


def _list(connection: Connection, **filters: Any) -> list[listing.Item]:
    network = connection.network
    return list(listing.pages(network, "/ports", "ports", fields=FIELDS, **filters))
