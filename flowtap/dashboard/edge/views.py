"""List a project's public addresses, and show the rules and drops of one."""

from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _

from flowtap.client.resources import FlowTapEdgeAddress
from flowtap.dashboard import markup, views
from flowtap.dashboard.edge import tables


class Index(views.Listing):
    page_title = _("Public Addresses")
    table_class = tables.Addresses
    order = {"id": True}

    def each(self, **query: Any) -> Iterator[FlowTapEdgeAddress]:
        return self.client.edge_addresses(
            project_id=self.request.user.project_id, **query
        )


class Detail(views.Detail):
    index = "edge:index"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        one = self.client.get_edge_address(kwargs["id"])
        table = tables.Addresses(self.request, [one])
        rules, denials = (
            markup.lines(markup.code(one.words(each)) for each in some)
            for some in (one.rules, one.denials)
        )
        admitted = [
            (_("The Edge"), table.show_mode(one)),
            (_("Rules"), rules or _("Only replies are admitted.")),
        ]
        denied = [
            (_("Denied Packets"), table.show_denied(one)),
            (_("Last Denied"), table.show_last(one)),
            (_("Recent Examples"), denials),
        ]
        sections = [(_("Admitted"), admitted), (_("Denied"), denied)]
        return views.details(table, one, self.index, sections)
