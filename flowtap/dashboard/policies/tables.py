"""The table of stored policies."""

from collections.abc import Iterable
from typing import Any

from django.http import HttpRequest
from django.template.defaultfilters import truncatechars
from django.template.loader import render_to_string
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext, pgettext_lazy

from flowtap.client.resources import FlowTapPolicy
from flowtap.dashboard import api, markup, tables
from flowtap.dashboard.mentions import Mentions
from flowtap.dashboard.ports import Ports

MODES = {
    "enforce": pgettext_lazy("mode", "Enforce"),
    "audit": pgettext_lazy("mode", "Audit"),
}
_CHARACTERS_IN_A_CELL = 200


class Create(tables.Link):
    name = "create"
    verbose_name = _("Create Policy")
    url = "policies:create"
    icon = "plus"
    rule = "create_flowtap_policy"


class Edit(tables.Link):
    name = "edit"
    verbose_name = _("Edit Policy")
    url = "policies:edit"
    rule = "update_flowtap_policy"


class History(tables.Link):
    name = "history"
    verbose_name = _("View History")
    url = "policies:history"
    rule = "get_flowtap_policy"


class Delete(tables.Delete):
    rule = "delete_flowtap_policy"
    help_text = _("Its contracts are deleted too, so what it blocks will pass.")

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Delete Policy", "Delete Policies", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Deleted policy", "Deleted policies", count)

    def act(self, table: tables.Table, id: str) -> None:
        api.client(table.request).delete_policy(id, ignore_missing=False)


class Policies(tables.Table):
    title = tables.Column(_("Name"))
    mode = tables.Column(_("Mode"))
    status = tables.Column(_("Status"), classes=["flowtap-wide"])
    uncovered = tables.Column(
        _("Uncovered Ports"),
        help_text=_("Those that the policy selects, and that are not served."),
    )
    updated = tables.Column(_("Updated"), classes=["text-nowrap"])

    class Meta:
        name = "policies"
        verbose_name = _("Policies")
        css_classes = "flowtap-table"
        no_data_message = _(
            "No policies yet. A policy says what is to be watched or allowed, and "
            "keeps the contracts for that up to date."
        )
        table_actions = (Create, Delete)
        row_actions = (Edit, History, Delete)

    def prepare(self, items: list[FlowTapPolicy]) -> None:
        self._mentions = Mentions(self.request, (p.status_detail for p in items))

    def fetch(self, id: str) -> FlowTapPolicy:
        return api.client(self.request).get_policy(id)

    def show_title(self, policy: FlowTapPolicy) -> SafeString:
        url = self.url("policies:detail", policy.id)
        link = markup.link(url, markup.name_of(policy))
        return markup.joined(link, markup.note(policy.description))

    def show_mode(self, policy: FlowTapPolicy) -> Any:
        return MODES.get(policy.mode, policy.mode)

    def show_status(self, policy: FlowTapPolicy) -> SafeString:
        return markup.live(policy.id, "status", cells(policy, self._mentions)["status"])

    def show_uncovered(self, policy: FlowTapPolicy) -> SafeString:
        count = cells(policy, self._mentions)["uncovered"]
        return markup.live(policy.id, "uncovered", count)

    def show_updated(self, policy: FlowTapPolicy) -> str:
        return markup.moment(policy.updated_at)


def cells(policy: FlowTapPolicy, mentions: Mentions) -> dict[str, object]:
    count = len({port["port_id"] for port in policy.uncovered})
    cause = truncatechars(mentions.named(policy.status_detail), _CHARACTERS_IN_A_CELL)
    return {
        "status": markup.state(policy.status, cause),
        "uncovered": markup.text(markup.number(count), "text-danger" if count else ""),
    }


def uncovered(
    request: HttpRequest, project_id: str, reasons: Iterable[tuple[str, str]]
) -> SafeString:
    """A table of ports, each with why it is not served."""
    reasons = list(reasons)
    ports = Ports.among(request, (id for id, _reason in reasons), project_id)
    mentions = Mentions(request, (reason for _id, reason in reasons))
    rows = [(ports.show(id), markup.text(mentions.named(why))) for id, why in reasons]
    return render_to_string("flowtap/policies/_uncovered.html", {"rows": rows})
