"""List, show, create and change contracts."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _
from openstack import exceptions

from flowtap.client.resources import FlowTap
from flowtap.dashboard import api, markup, usable_monitors, views
from flowtap.dashboard.contracts import forms, rules, tables, words
from flowtap.dashboard.mentions import Mentions
from flowtap.model.contract import ISOLATING, Action

# Not the rules, which may be a megabyte each.
_LISTED = [
    *("id", "name", "project_id", "owner", "provider", "status", "status_detail"),
    *("src_port_id", "dst_port_id", "monitor_id"),
    *("action", "flow", "exclude", "direction", "admin_state_up", "expires_at"),
]


class Index(views.Listing):
    page_title = _("Contracts")
    table_class = tables.Contracts
    filters_class = forms.Filters
    # Those made by hand come first, as policies make many.
    order = {"owner": True, "name": True, "id": True}
    live = "contracts:live"

    def each(self, **query: Any) -> Iterator[FlowTap]:
        project_id = self.request.user.project_id
        return self.client.flowtaps(project_id=project_id, fields=_LISTED, **query)


class Create(views.Dialog):
    page_title = submit_label = _("Create Contract")
    form_class = forms.Contract
    rule = "create_flowtap"


class Edit(views.Dialog):
    page_title = _("Edit Contract")
    submit_label = _("Save Changes")
    form_class = forms.Contract
    rule = "update_flowtap"

    def subjects(self) -> dict[str, Any]:
        return {"subject": self.client.get_flowtap(self.kwargs["id"])}


class Detail(views.Detail):
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        contract = self.client.get_flowtap(kwargs["id"])
        table = tables.Contracts(self.request, [contract])
        table.prepare([contract])
        sections = [
            (_("Contract"), self._overview(contract, table)),
            (_("Counters"), [("", markup.live(contract.id, "all"))]),
            (_("Traffic"), _traffic(contract)),
            views.record(contract),
        ]
        if contract.rules is not None:
            said = map(markup.code, rules.lines(contract.rules))
            sections.append((_("Rules"), [("", markup.bullets(said))]))
        return {
            **views.details(table, contract, self.index, sections),
            "live_url": self.url("contracts:live", all="1"),
        }

    def _overview(self, contract: FlowTap, table: tables.Contracts) -> list[Any]:
        alerts = self.url("alerts:index", port_id=contract.src_port_id)
        rows = [
            (
                _("Description"),
                contract.description and markup.text(contract.description),
            ),
            (_("Status"), table.show_status(contract)),
            (_("Admin State"), _("Up") if contract.admin_state_up else _("Down")),
            (_("Source"), table.show_source(contract)),
            (_("Action"), words.ACTIONS.get(contract.action, contract.action)),
            (_("Expires"), markup.moment(contract.expires_at) or _("Never")),
            (_("Destination"), table.show_destination(contract)),
            (_("Owner"), table.show_owner(contract)),
            (_("Tags"), markup.lines(map(markup.text, sorted(contract.tags)))),
            (_("Alerts"), markup.link(alerts, _("Show the source's alerts"))),
        ]
        if api.allowed(self.request, "get_flowtap:member_id"):
            member = usable_monitors.member(
                self.request, contract.monitor_id, contract.member_id
            )
            rows.append((_("Preferred Member"), member))
            rows.append((_("Provider Contract"), markup.yes_or_no(contract.provider)))
        return rows


def _traffic(contract: FlowTap) -> list[Any]:
    rows = [
        (
            _("Filter"),
            markup.code(contract.flow) if contract.flow else _("Every frame"),
        ),
        (_("Excludes"), markup.lines(map(markup.code, contract.exclude))),
        (_("Direction"), words.DIRECTIONS.get(contract.direction, contract.direction)),
        (_("Include Replies"), markup.yes_or_no(contract.replies)),
        (_("Order"), contract.order),
    ]
    if contract.action == Action.BLOCK:
        return rows[:1]
    if contract.action == Action.CAPTURE:
        return rows
    rows += [
        (_("Delivery"), words.DELIVERIES.get(contract.delivery, contract.delivery)),
        (_("VLAN ID"), contract.vlan_id),
    ]
    mode = words.FAILURE_MODES.get(contract.failure_mode, contract.failure_mode)
    if contract.action in ISOLATING:
        return [(_("Order"), contract.order), (_("Failure Mode"), mode)]
    if contract.action == "redirect":
        offload = markup.yes_or_no(contract.offload)
        return [*rows, (_("Failure Mode"), mode), (_("Offload"), offload)]
    return [
        *rows,
        (_("Cut Copies To (bytes)"), contract.snaplen),
        (_("Rate Limit (kbit/s)"), contract.max_kbps),
    ]


class Live(views.Live):
    def cells(self, ids: list[str]) -> Mapping[str, Mapping[str, object]]:
        fields = ["id", "status", "status_detail"]
        found = list(self.client.flowtaps(id=ids, fields=fields))
        mentions = Mentions(self.request, (each.status_detail for each in found))
        cells = {each.id: {"status": tables.status(each, mentions)} for each in found}
        for id, stats in views.for_each(self._stats, list(cells)).items():
            if stats is None:
                cells[id] |= {"counters": "-", "all": "-"}
            elif "all" in self.request.GET:
                cells[id]["all"] = _all_counters(stats)
            else:
                cells[id]["counters"] = tables.counters(stats)
        return cells

    def _stats(self, id: str) -> dict[str, Any] | None:
        try:
            return self.client.flowtap_stats(id)
        except (exceptions.NotFoundException, exceptions.ForbiddenException):
            return None


def _all_counters(stats: Mapping[str, Any]) -> Any:
    sides = [{**stats[s], **stats[s]["dropped"]} for s in ("ingress", "egress")]
    labels = {
        "packets": _("Packets delivered"),
        "bytes": _("Bytes delivered"),
        "bypassed": _("Passed uninspected"),
        "logged": _("Logged: no rule allows it"),
        **{
            cause: words.DROPS.get(cause, cause) for cause in stats["egress"]["dropped"]
        },
    }
    rows = [
        (label, [markup.number(side.get(name, 0)) for side in sides])
        for name, label in labels.items()
    ]
    return render_to_string("flowtap/contracts/_counters.html", {"rows": rows})
