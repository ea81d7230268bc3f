"""The table of alerts, and its filters."""

from typing import Any

from django.core.validators import validate_ipv46_address
from django.http import HttpRequest
from django.template.defaultfilters import truncatechars
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext, pgettext_lazy

from flowtap.client.resources import FlowTapAlert
from flowtap.dashboard import ages, api, forms, markup, tables
from flowtap.dashboard.contracts import tables as contracts

_VERDICTS = {"blocked": _("Blocked"), "logged": _("Logged")}
_SEVERITIES = {
    "high": pgettext_lazy("severity", "High"),
    "medium": pgettext_lazy("severity", "Medium"),
    "low": pgettext_lazy("severity", "Low"),
}
_CHARACTERS_IN_A_CELL = 120


class Filters(forms.Filters):
    service = forms.Line(_("Service"))
    src_ip = forms.Line(_("Source IP"), validators=[validate_ipv46_address])
    dst_ip = forms.Line(_("Destination IP"), validators=[validate_ipv46_address])
    rule = forms.Line(_("Rule"))
    verdict = forms.one_of(_("Verdict"), _VERDICTS)
    severity = forms.one_of(_("Severity"), _SEVERITIES)
    since = forms.one_of(_("Seen"), ages.WORDS)
    src_service = forms.Line(_("Source Service"))
    dst_service = forms.Line(_("Destination Service"))
    dst_port = forms.Line(_("Destination Port"))
    port_id = forms.Line(_("Port ID"))
    pod = forms.Line(_("Pod"))
    monitor_id = forms.Line(_("Monitor ID"))
    community_id = forms.Line(_("Community ID"))

    linked = (
        *("src_service", "dst_service", "dst_port"),
        *("port_id", "pod", "monitor_id", "community_id"),
    )

    def query(self) -> dict[str, Any]:
        query = super().query()
        if age := query.pop("since", None):
            query["seen_since"] = ages.start(age).isoformat()
        return query


class Delete(tables.Delete):
    rule = "delete_flowtap_alert"

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Delete Alert", "Delete Alerts", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Deleted alert", "Deleted alerts", count)

    def act(self, table: tables.Table, id: str) -> None:
        api.client(table.request).delete_alert(id, ignore_missing=False)


class _AtPort(tables.Link):
    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        return not (datum and datum.pod) and super().allowed(request, datum)

    def get_link_url(self, datum: Any = None) -> str:
        return self.table.url(self.url, port_id=datum.port_id)


# Of an action's several bases, Horizon takes the options of the last.
class Quarantine(_AtPort, contracts.Quarantine):
    pass


class Capture(_AtPort, contracts.Capture):
    pass


class Alerts(tables.Table):
    seen = tables.Column(_("Last Seen"), classes=["text-nowrap"])
    verdict = tables.Column(_("Verdict"))
    severity = tables.Column(_("Severity"))
    source = tables.Column(_("Source"))
    destination = tables.Column(_("Destination"))
    rule = tables.Column(_("Rule"))
    what = tables.Column(_("Request"), classes=["flowtap-wide"])
    count = tables.Column(_("Count"), classes=["flowtap-figures"])

    class Meta:
        name = "alerts"
        verbose_name = _("Alerts")
        css_classes = "flowtap-table"
        no_data_message = _(
            "No alerts. One is raised when something is blocked, or in audit mode "
            "would have been."
        )
        table_actions = (Delete,)
        row_actions = (Delete, Capture, Quarantine)

    def fetch(self, id: str) -> FlowTapAlert:
        return api.client(self.request).get_alert(id)

    def marker_of(self, datum: FlowTapAlert) -> str:
        # An id cannot mark a place in the list, since each repeat moves its alert to
        # the top.
        return str(datum.seq)

    def get_object_display(self, datum: FlowTapAlert) -> str:
        ends = {"source": datum.source or "?", "destination": datum.destination or "?"}
        return str(_("%(source)s to %(destination)s") % ends)

    def show_seen(self, alert: FlowTapAlert) -> SafeString:
        url = self.url("alerts:detail", alert.id)
        return markup.link(url, markup.moment(alert.last_seen))

    def show_verdict(self, alert: FlowTapAlert) -> SafeString:
        style = "danger" if alert.verdict == "blocked" else "warning"
        return markup.badge(_VERDICTS.get(alert.verdict, alert.verdict), style)

    def show_severity(self, alert: FlowTapAlert) -> Any:
        return _SEVERITIES.get(alert.severity, alert.severity)

    def show_source(self, alert: FlowTapAlert) -> SafeString:
        address = alert.src_service and alert.src_ip
        return markup.joined(markup.text(alert.source), markup.note(address))

    def show_destination(self, alert: FlowTapAlert) -> SafeString:
        address = alert.dst_service and alert.dst_ip
        return markup.joined(markup.text(alert.destination), markup.note(address))

    def show_rule(self, alert: FlowTapAlert) -> SafeString:
        return markup.joined(markup.text(alert.rule), markup.note(alert.pod))

    def show_what(self, alert: FlowTapAlert) -> SafeString:
        request, detail = (
            truncatechars(text or "", _CHARACTERS_IN_A_CELL)
            for text in (alert.request, alert.detail)
        )
        return markup.joined(markup.code(request), markup.note(detail))

    def show_count(self, alert: FlowTapAlert) -> str:
        return markup.number(alert.count)
