"""The table of public addresses."""

from typing import Any

from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _

from flowtap.client.resources import FlowTapEdgeAddress
from flowtap.dashboard import markup, tables

_MODES = {
    "audit": _("Counts what no rule admits"),
    "enforce": _("Drops what no rule admits"),
}


class Addresses(tables.Table):
    title = tables.Column(_("Address"))
    mode = tables.Column(_("The Edge"), classes=["flowtap-wide"])
    denied = tables.Column(_("Denied Packets"))
    last = tables.Column(_("Last Denied"))

    class Meta:
        name = "addresses"
        verbose_name = _("Public Addresses")
        css_classes = "flowtap-table"
        no_data_message = _("The project has no public address that an edge guards.")

    def get_object_display(self, datum: FlowTapEdgeAddress) -> str:
        return str(datum.address)

    def show_title(self, one: FlowTapEdgeAddress) -> SafeString:
        return markup.link(self.url("edge:detail", one.address), one.address)

    def show_mode(self, one: FlowTapEdgeAddress) -> Any:
        return markup.state(one.status, _MODES.get(one.mode, one.mode))

    def show_denied(self, one: FlowTapEdgeAddress) -> str:
        return markup.number(one.denied)

    def show_last(self, one: FlowTapEdgeAddress) -> str:
        return markup.moment(one.last_denied_at)
