"""The table of monitors."""

import contextlib
from typing import Any

from django.http import HttpRequest
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from flowtap.client.resources import FlowTapMonitor
from flowtap.dashboard import addresses, api, markup, tables
from flowtap.dashboard.monitors.forms import MODES, SELECTIONS
from ftc.cloud import listing


class Create(tables.Link):
    name = "create"
    verbose_name = _("Create Monitor")
    url = "monitors:create"
    classes = ("ajax-modal",)
    icon = "plus"
    rule = "create_flowtap_monitor"


class Edit(tables.Link):
    name = "edit"
    verbose_name = _("Edit Monitor")
    url = "monitors:edit"
    classes = ("ajax-modal",)
    rule = "update_flowtap_monitor"


class Logs(tables.Link):
    name = "logs"
    verbose_name = _("View Logs")
    url = "logs:index"
    rule = "create_flowtap_log_query"

    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        """The records are the user's project's, whoever owns the monitor."""
        return not addresses.is_admin_panel(request) and api.allowed(request, self.rule)


class Credential(tables.Link):
    name = "credential"
    verbose_name = _("Download Configuration")
    url = "monitors:credential"
    rule = "create_flowtap_monitor_member"

    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        """A credential is for the project that the user is logged in to."""
        is_ours = datum.project_id == request.user.project_id
        return is_ours and super().allowed(request, datum)


class Delete(tables.Delete):
    rule = "delete_flowtap_monitor"
    help_text = _("Its members are removed too. Their instances and ports stay.")

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Delete Monitor", "Delete Monitors", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Deleted monitor", "Deleted monitors", count)

    def act(self, table: tables.Table, id: str) -> None:
        api.client(table.request).delete_monitor(id, ignore_missing=False)


def shows_members(request: HttpRequest, monitor: FlowTapMonitor) -> bool:
    return api.allowed(request, "get_flowtap_monitor_member", monitor.project_id)


class Monitors(tables.Table):
    project = tables.Column(_("Project"))
    title = tables.Column(_("Name"))
    mode = tables.Column(_("Mode"))
    selection = tables.Column(_("Selection"))
    shared = tables.Column(_("Shared"))
    status = tables.Column(_("Members"))
    load = tables.Column(_("Load"), classes=["flowtap-wide"])

    class Meta:
        name = "monitors"
        verbose_name = _("Monitors")
        css_classes = "flowtap-table"
        no_data_message = _(
            "No monitors yet. A monitor is a set of appliances that inspect traffic."
        )
        table_actions = (Create, Delete)
        row_actions = (Edit, Logs, Credential, Delete)

    def __init__(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        super().__init__(request, *args, **kwargs)
        if not addresses.is_admin_panel(request):
            del self.columns["project"]

    def prepare(self, items: list[FlowTapMonitor]) -> None:
        self._projects = {}
        if items and "project" in self.columns:
            # The table then shows ids in place of names.
            with contextlib.suppress(*api.FAILURES):
                keystone = api.connection(self.request).identity
                found = listing.pages(keystone, "/projects", "projects")
                self._projects = {project["id"]: project["name"] for project in found}

    def fetch(self, id: str) -> FlowTapMonitor:
        return api.client(self.request).get_monitor(id)

    def show_project(self, monitor: FlowTapMonitor) -> SafeString:
        return markup.text(self._projects.get(monitor.project_id, monitor.project_id))

    def show_title(self, monitor: FlowTapMonitor) -> SafeString:
        url = self.url("monitors:detail", monitor.id)
        link = markup.link(url, markup.name_of(monitor))
        return markup.joined(link, markup.note(monitor.description))

    def show_mode(self, monitor: FlowTapMonitor) -> Any:
        return MODES.get(monitor.mode, monitor.mode)

    def show_selection(self, monitor: FlowTapMonitor) -> Any:
        return SELECTIONS.get(monitor.selection, monitor.selection)

    def show_shared(self, monitor: FlowTapMonitor) -> str:
        return markup.yes_or_no(monitor.shared)

    def show_status(self, monitor: FlowTapMonitor) -> SafeString:
        if shows_members(self.request, monitor):
            return markup.live(monitor.id, "status")
        return markup.note(_("Run by the operator"))

    def show_load(self, monitor: FlowTapMonitor) -> SafeString | None:
        shown = shows_members(self.request, monitor)
        return markup.live(monitor.id, "load") if shown else None
