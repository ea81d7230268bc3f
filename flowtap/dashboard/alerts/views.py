"""List and show alerts."""

from collections.abc import Iterator
from typing import Any

from django.utils.translation import gettext_lazy as _

from flowtap.client.resources import FlowTapAlert
from flowtap.dashboard import markup, usable_monitors, views
from flowtap.dashboard.alerts import tables
from flowtap.dashboard.ports import Ports


class Index(views.Listing):
    page_title = _("Alerts")
    table_class = tables.Alerts
    filters_class = tables.Filters
    order = {"seq": False}
    most_rows = 1000

    def each(self, **query: Any) -> Iterator[FlowTapAlert]:
        return self.client.alerts(project_id=self.request.user.project_id, **query)


class Detail(views.Detail):
    index = "alerts:index"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        alert = self.client.get_alert(kwargs["id"])
        table = tables.Alerts(self.request, [alert])
        what = [
            (_("Verdict"), table.show_verdict(alert)),
            (_("Severity"), table.show_severity(alert)),
            (_("Rule"), markup.text(alert.rule)),
            (_("Request"), alert.request and markup.code(alert.request)),
            (_("Explanation"), alert.detail and markup.text(alert.detail)),
            (_("Count"), table.show_count(alert)),
            (_("First Seen"), markup.moment(alert.first_seen)),
            (_("Last Seen"), markup.moment(alert.last_seen)),
        ]
        connection = [
            (label, None if value in (None, "") else markup.text(value))
            for label, value in (
                (_("Protocol"), alert.protocol),
                (_("Source Service"), alert.src_service),
                (_("Source IP"), alert.src_ip),
                (_("Source Port"), alert.src_port),
                (_("Destination Service"), alert.dst_service),
                (_("Destination IP"), alert.dst_ip),
                (_("Destination Port"), alert.dst_port),
                (_("Community ID"), alert.community_id),
            )
        ]
        sections: list[views.Section] = [
            (_("Alert"), what),
            (_("Latest Connection"), [*connection]),
            (_("Record"), self._pod(alert) if alert.pod else self._origin(alert)),
        ]
        return views.details(table, alert, self.index, sections)

    def _pod(self, alert: FlowTapAlert) -> list[Any]:
        others = self.url(self.index, pod=alert.pod)
        return [
            (_("ID"), alert.id),
            (_("Pod"), markup.link(others, alert.pod)),
            (_("Pod UID"), markup.text(alert.pod_uid)),
            (_("Node"), alert.node and markup.text(alert.node)),
        ]

    def _origin(self, alert: FlowTapAlert) -> list[Any]:
        """An alert outlives its port and its monitor."""
        watched = [id for id in (alert.port_id, alert.peer_port_id) if id]
        ports = Ports.among(self.request, watched, alert.project_id)
        monitor, logs = alert.monitor_id, []
        if name := usable_monitors.names(self.client, [monitor]).get(monitor):
            if alert.community_id:
                where = f"community_id={alert.community_id}"
                url = self.url("logs:index", monitor, where=where)
                logs = [
                    (_("Logs"), markup.link(url, _("Show this connection's records")))
                ]
            monitor = markup.link(self.url("monitors:detail", monitor), name)
        contracts = self.url("index", src_port_id=alert.port_id)
        member = usable_monitors.member(self.request, alert.monitor_id, alert.member_id)
        return [
            (_("ID"), alert.id),
            (_("Seen At"), markup.lines(map(ports.show, watched))),
            (_("Contracts"), markup.link(contracts, _("Show this port's contracts"))),
            (_("Monitor"), monitor),
            *logs,
            *([(_("Member"), member)] if member else []),
        ]
