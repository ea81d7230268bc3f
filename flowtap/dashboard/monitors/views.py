"""List, show, create and change monitors and their members."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from django.utils.translation import gettext_lazy as _
from openstack import exceptions

from flowtap.client.resources import FlowTapMember, FlowTapMonitor
from flowtap.dashboard import addresses, markup, views
from flowtap.dashboard.contracts.words import DELIVERIES
from flowtap.dashboard.monitors import forms, members, tables

_INDEX = "monitors:index"


class Index(views.Listing):
    page_title = _("Monitors")
    table_class = tables.Monitors
    live = "monitors:live"

    def each(self, **query: Any) -> Iterator[FlowTapMonitor]:
        everyones = addresses.is_admin_panel(self.request)
        own = self.request.user.project_id
        for monitor in self.client.monitors(**query):
            if everyones or monitor.shared or monitor.project_id == own:
                yield monitor


class Live(views.Live):
    def cells(self, ids: list[str]) -> Mapping[str, Mapping[str, object]]:
        found = views.for_each(self._members, ids)
        return {id: members.summary(m) for id, m in found.items() if m is not None}

    def _members(self, id: str) -> list[FlowTapMember] | None:
        try:
            return list(self.client.members(id))
        except exceptions.NotFoundException:
            return None


class Create(views.Dialog):
    page_title = submit_label = _("Create Monitor")
    form_class = forms.Monitor
    index = _INDEX
    rule = "create_flowtap_monitor"


class Edit(views.Dialog):
    page_title = _("Edit Monitor")
    submit_label = _("Save Changes")
    form_class = forms.Monitor
    index = _INDEX
    rule = "update_flowtap_monitor"

    def subjects(self) -> dict[str, Any]:
        return {"subject": self.client.get_monitor(self.kwargs["id"])}


class Detail(views.Listing):
    template_name = "flowtap/monitors/detail.html"
    index = _INDEX
    table_class = members.Members
    live = "monitors:live_members"

    @functools.cached_property
    def monitor(self) -> FlowTapMonitor:
        return self.client.get_monitor(self.kwargs["id"])

    def get_table(self) -> members.Members:
        if not hasattr(self, "table"):
            self.table = members.Members(self.request, parent=self.monitor)
        return self.table

    def each(self, **query: Any) -> Iterator[FlowTapMember]:
        if tables.shows_members(self.request, self.monitor):
            yield from self.client.members(self.monitor, **query)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        monitor = self.monitor
        table = tables.Monitors(self.request, [monitor])
        rows = [
            (
                _("Description"),
                monitor.description and markup.text(monitor.description),
            ),
            (_("Mode"), table.show_mode(monitor)),
            (_("Selection"), table.show_selection(monitor)),
            (_("Delivery"), DELIVERIES.get(monitor.delivery, monitor.delivery)),
            (_("Shared"), table.show_shared(monitor)),
        ]
        if not addresses.is_admin_panel(self.request):
            url = self.url("index", monitor_id=monitor.id)
            rows.append(
                (_("Contracts"), markup.link(url, _("Show this monitor's contracts")))
            )
            logs = self.url("logs:index", monitor.id)
            rows.append(
                (_("Logs"), markup.link(logs, _("Show this project's records")))
            )
        sections = [(_("Monitor"), rows), views.record(monitor)]
        context = views.details(table, monitor, self.index, sections)
        if addresses.is_admin_panel(self.request):
            del context["custom_breadcrumb"]
        return {
            **super().get_context_data(**kwargs),
            **context,
            "shows_members": tables.shows_members(self.request, monitor),
        }


class LiveMembers(views.Live):
    def cells(self, ids: list[str]) -> Mapping[str, Mapping[str, object]]:
        found = self.client.members(self.kwargs["id"], id=ids)
        return {member.id: members.cells(member) for member in found}


class AddMember(views.Dialog):
    page_title = submit_label = _("Add Member")
    form_class = forms.Member
    index = _INDEX
    rule = "create_flowtap_monitor_member"

    def subjects(self) -> dict[str, Any]:
        return {"monitor": self.client.get_monitor(self.kwargs["id"])}

    def parent_url(self) -> str:
        return self.url("monitors:detail", self.kwargs["id"])


class EditMember(AddMember):
    page_title = _("Edit Member")
    submit_label = _("Save Changes")
    rule = "update_flowtap_monitor_member"

    def subjects(self) -> dict[str, Any]:
        member = self.client.get_member(self.kwargs["id"], self.kwargs["member_id"])
        return {**super().subjects(), "subject": member}
