"""The table of sinks."""

from typing import Any

from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from flowtap.client.resources import FlowTapSink
from flowtap.dashboard import api, markup, tables
from flowtap.dashboard.sinks.forms import SEVERITIES


class Create(tables.Link):
    name = "create"
    verbose_name = _("Create Sink")
    url = "sinks:create"
    classes = ("ajax-modal",)
    icon = "plus"
    rule = "create_flowtap_sink"


class Edit(tables.Link):
    name = "edit"
    verbose_name = _("Edit Sink")
    url = "sinks:edit"
    classes = ("ajax-modal",)
    rule = "update_flowtap_sink"


class Delete(tables.Delete):
    rule = "delete_flowtap_sink"
    help_text = _("It gets no more alerts, not even those that are waiting for it.")

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Delete Sink", "Delete Sinks", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Deleted sink", "Deleted sinks", count)

    def act(self, table: tables.Table, id: str) -> None:
        api.client(table.request).delete_sink(id, ignore_missing=False)


class Sinks(tables.Table):
    title = tables.Column(_("Name"))
    target = tables.Column(_("URL"), classes=["flowtap-wide"])
    severity = tables.Column(_("Sends"))
    status = tables.Column(_("Status"), classes=["flowtap-wide"])

    class Meta:
        name = "sinks"
        verbose_name = _("Sinks")
        css_classes = "flowtap-table"
        no_data_message = _(
            "No sinks yet. A sink sends the project's alerts to a webhook or to syslog."
        )
        table_actions = (Create, Delete)
        row_actions = (Edit, Delete)

    def fetch(self, id: str) -> FlowTapSink:
        return api.client(self.request).get_sink(id)

    def show_title(self, sink: FlowTapSink) -> SafeString:
        return markup.link(self.url("sinks:detail", sink.id), markup.name_of(sink))

    def show_target(self, sink: FlowTapSink) -> SafeString:
        return markup.code(sink.url) if sink.url else markup.note(_("Hidden"))

    def show_severity(self, sink: FlowTapSink) -> Any:
        return SEVERITIES.get(sink.severity, sink.severity)

    def show_status(self, sink: FlowTapSink) -> SafeString:
        return markup.live(sink.id, "status", status(sink))


def status(sink: FlowTapSink) -> SafeString:
    return markup.state(sink.status, sink.status_detail)
