"""List and show stored policies."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from flowtap.client.resources import FlowTapPolicy
from flowtap.dashboard import markup, mentions, views
from flowtap.dashboard.policies import tables

# Not the texts, which may be a megabyte each.
_STANDING = ["id", "project_id", "status", "status_detail", "uncovered"]
_LISTED = [*_STANDING, "name", "description", "mode", "updated_at"]


class Index(views.Listing):
    page_title = _("Policies")
    table_class = tables.Policies
    live = "policies:live"

    def each(self, **query: Any) -> Iterator[FlowTapPolicy]:
        project_id = self.request.user.project_id
        return self.client.policies(project_id=project_id, fields=_LISTED, **query)


class Detail(views.Detail):
    template_name = "flowtap/policies/detail.html"
    index = "policies:index"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        policy = self.client.get_policy(kwargs["id"])
        table = tables.Policies(self.request, [policy])
        live = {
            name: markup.live(policy.id, name, content)
            for name, content in _in_full(self.request, policy).items()
        }
        contracts = self.url("index", owner=policy.id)
        history = self.url("policies:history", policy.id)
        rows = [
            (_("Description"), policy.description and markup.text(policy.description)),
            (_("Mode"), table.show_mode(policy)),
            (_("Status"), live["status"]),
            (_("Contracts"), markup.link(contracts, _("Show this policy's contracts"))),
            (_("History"), markup.link(history, _("Show its versions, or roll back"))),
        ]
        sections = [(_("Policy"), rows), views.record(policy)]
        return {
            **views.details(table, policy, self.index, sections),
            "uncovered": live["uncovered"],
            "text": markup.unaltered(policy.text),
            "live_url": self.url("policies:live", all="1"),
        }


class Live(views.Live):
    def cells(self, ids: list[str]) -> Mapping[str, Mapping[str, object]]:
        found = list(self.client.policies(id=ids, fields=_STANDING))
        if "all" in self.request.GET:
            return {policy.id: _in_full(self.request, policy) for policy in found}
        said = mentions.Mentions(self.request, (p.status_detail for p in found))
        return {policy.id: tables.cells(policy, said) for policy in found}


def _in_full(request: HttpRequest, policy: FlowTapPolicy) -> dict[str, object]:
    reasons = ((port["port_id"], port["reason"]) for port in policy.uncovered)
    cause = mentions.named(request, policy.status_detail)
    return {
        "status": markup.state(policy.status, cause),
        "uncovered": tables.uncovered(request, policy.project_id, reasons),
    }
