"""Search a project's records in the logs of a monitor."""

import functools
from typing import Any

from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from flowtap.client.resources import FlowTapLogQuery, FlowTapMonitor
from flowtap.dashboard import markup, paging, views
from flowtap.dashboard.logs import tables
from flowtap.dashboard.ports import Ports

# A member searches only so far for one page, which may thus be empty.
_SEARCHES_FOR_A_PAGE = 4


class Index(views.Listing):
    """The API's markers lead only forwards."""

    template_name = "flowtap/logs/index.html"
    table_class = tables.Records
    index = "monitors:index"
    rule = "create_flowtap_log_query"
    most_rows = 1000
    _answer: FlowTapLogQuery | None = None

    @functools.cached_property
    def monitor(self) -> FlowTapMonitor:
        return self.client.get_monitor(self.kwargs["id"])

    @functools.cached_property
    def ports(self) -> Ports:
        return Ports.of_project(self.request, self.request.user.project_id)

    @functools.cached_property
    def filters(self) -> tables.Filters:
        return tables.Filters(self.request.GET, self.ports)

    def get_table(self) -> tables.Records:
        if not hasattr(self, "table"):
            self.table = tables.Records(self.request, ports=self.ports)
        return self.table

    def fetch_page(self, size: int) -> paging.Page:
        terms = {**self.filters.query(), "limit": size}
        marker = self.request.GET.get("marker", "")
        for _turn in range(_SEARCHES_FOR_A_PAGE):
            answer = self.client.log_page(self.kwargs["id"], marker=marker, **terms)
            if answer.records or answer.silent_members or not (marker := answer.next):
                break
        self._answer = answer
        return paging.Page(
            [
                tables.Record(str(number), each["log"], each["time"], each["record"])
                for number, each in enumerate(answer.records)
            ]
        )

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        name = markup.name_of(self.monitor)
        context = super().get_context_data(**kwargs) | {
            "page_title": _("Logs of %s") % name,
            "custom_breadcrumb": [
                (_("Monitors"), self.url(self.index)),
                (name, self.url("monitors:detail", self.monitor.id)),
            ],
        }
        query = self.request.GET.copy()
        if query.pop("marker", None):
            context["first_url"] = f"{self.request.path}?{query.urlencode()}"
        if self._answer and self._answer.next:
            query["marker"] = self._answer.next
            context["next_url"] = f"{self.request.path}?{query.urlencode()}"
            self.table._no_data_message = _("Nothing so far. The next page goes on.")
        if silent := self._answer and self._answer.silent_members:
            said = ngettext(
                "%d member did not answer, so records may be missing.",
                "%d members did not answer, so records may be missing.",
                silent,
            )
            context["warning"] = self.table._no_data_message = said % silent
        return context
