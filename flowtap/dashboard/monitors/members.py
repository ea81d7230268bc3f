"""The table of a monitor's members, and how their health and load are shown."""

import datetime
from collections.abc import Sequence
from typing import Any

from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext
from horizon.utils.filters import parse_isotime

from flowtap.client.resources import FlowTapMember
from flowtap.dashboard import api, markup, tables
from flowtap.dashboard.ports import Ports

_STALE = datetime.timedelta(minutes=1)
_BUSY = 0.8
_WITHOUT_ANY = _(
    "Its traffic goes to the other members. If none is usable, no copies are "
    "delivered, and redirects drop their traffic or pass it uninspected."
)


class Add(tables.Link):
    name = "add"
    verbose_name = _("Add Member")
    url = "monitors:add_member"
    classes = ("ajax-modal",)
    icon = "plus"
    rule = "create_flowtap_monitor_member"


class Edit(tables.Link):
    name = "edit"
    verbose_name = _("Edit Member")
    url = "monitors:edit_member"
    classes = ("ajax-modal",)
    rule = "update_flowtap_monitor_member"


class _Switch(tables.Switch):
    rule = "update_flowtap_monitor_member"

    def act(self, table: tables.Table, id: str) -> None:
        api.client(table.request).update_member(
            table.kwargs["parent"], id, admin_state_up=self.admin_state_up
        )


class Drain(_Switch):
    name = "drain"
    action_type = "danger"
    help_text = _WITHOUT_ANY
    admin_state_up = False

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Drain Member", "Drain Members", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Draining member", "Draining members", count)


class Undrain(_Switch):
    name = "undrain"
    admin_state_up = True

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Undrain Member", "Undrain Members", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Undrained member", "Undrained members", count)


class Remove(tables.Delete):
    rule = "delete_flowtap_monitor_member"
    help_text = _WITHOUT_ANY

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Remove Member", "Remove Members", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Removed member", "Removed members", count)

    def act(self, table: tables.Table, id: str) -> None:
        monitor = table.kwargs["parent"]
        api.client(table.request).delete_member(monitor, id, ignore_missing=False)


class Members(tables.Table):
    """Its ``parent`` is the monitor."""

    title = tables.Column(_("Name"))
    port = tables.Column(_("Port or Sensor"))
    host = tables.Column(
        _("Host"), policy_rules=[("flowtap", "get_flowtap_monitor_member:host")]
    )
    weight = tables.Column(_("Weight"))
    status = tables.Column(_("Health"), classes=["flowtap-wide"])
    sources = tables.Column(
        _("Sources"), help_text=_("The ports that may send to it, also as a fallback.")
    )
    load = tables.Column(_("Load"), classes=["flowtap-wide"])

    class Meta:
        name = "members"
        verbose_name = _("Members")
        hidden_title = False
        css_classes = "flowtap-table"
        no_data_message = _("No members yet, so nothing inspects what is sent here.")
        table_actions = (Add, Remove)
        row_actions = (Edit, Drain, Undrain, Remove)

    _ports = Ports()

    def prepare(self, items: list[FlowTapMember]) -> None:
        ids = (id for item in items for id in (item.port_id, item.return_port_id))
        self._ports = Ports.among(self.request, ids, self.kwargs["parent"].project_id)

    def fetch(self, id: str) -> FlowTapMember:
        return api.client(self.request).get_member(self.kwargs["parent"], id)

    def get_object_display(self, datum: FlowTapMember) -> str:
        return self._ports.name_member(datum)

    def show_title(self, member: FlowTapMember) -> SafeString:
        return markup.text(markup.name_of(member))

    def show_port(self, member: FlowTapMember) -> SafeString:
        if member.remote:
            return markup.joined(markup.code(member.remote), markup.note(_("Remote")))
        ids = filter(None, (member.port_id, member.return_port_id))
        return markup.lines(map(self._ports.show, ids))

    def show_host(self, member: FlowTapMember) -> Any:
        return member.host

    def show_weight(self, member: FlowTapMember) -> Any:
        return member.weight

    def show_status(self, member: FlowTapMember) -> SafeString:
        return markup.live(member.id, "status", cells(member)["status"])

    def show_sources(self, member: FlowTapMember) -> SafeString:
        return markup.live(member.id, "sources", cells(member)["sources"])

    def show_load(self, member: FlowTapMember) -> SafeString:
        return markup.live(member.id, "load", cells(member)["load"])


def cells(member: FlowTapMember) -> dict[str, object]:
    sources = markup.number(member.sources or 0)
    if not member.admin_state_up:
        stage = (_("Draining"), "info") if member.sources else (_("Drained"), "default")
        sources = markup.joined(sources, markup.badge(*stage))
    return {
        "status": markup.state(member.health, member.health_detail),
        "sources": sources,
        "load": _load([member]),
    }


def summary(members: Sequence[FlowTapMember]) -> dict[str, object]:
    """The cells of their monitor."""
    serving = [member for member in members if member.admin_state_up]
    up = sum(member.health == "UP" for member in serving)
    label = _("%(up)d of %(all)d up") % {"up": up, "all": len(serving)}
    style = "danger" if not up else "warning" if up < len(serving) else "success"
    drained = len(members) - len(serving)
    note = drained and ngettext("%d drained", "%d drained", drained) % drained
    badge = markup.badge(label if members else _("No members"), style)
    return {"status": markup.joined(badge, markup.note(note)), "load": _load(members)}


def _load(members: Sequence[FlowTapMember]) -> SafeString:
    """The busiest one's processor, and the traffic of all."""
    reports = [member.load for member in members if member.load]
    if not reports:
        return markup.note(_("Not reported"))
    since = timezone.now() - _STALE
    fresh = [r for r in reports if parse_isotime(r["reported_at"]) > since]
    if not fresh:
        last = markup.moment(max(report["reported_at"] for report in reports))
        return markup.text(_("No report since %s") % last, "text-danger")
    cpu = max(report["cpu"] for report in fresh)
    packets, bits, drops = (
        sum(report[f"{unit}_per_second"] for report in fresh)
        for unit in ("packets", "bits", "drops")
    )
    bar = format_html(
        '<div class="progress flowtap-load"><div class="progress-bar progress-bar-{}"'
        ' style="width: {}%"></div></div>',
        "danger" if cpu >= _BUSY else "success",
        min(100, round(cpu * 100)),
    )
    words = {
        "engines": ", ".join(sorted({report["engine"] for report in fresh})),
        "percent": markup.number(cpu * 100),
        "packets": markup.number(packets),
        "megabits": formats.number_format(round(bits / 1e6, 1), 1),
    }
    lost = _("%s drops/s") % markup.number(drops) if drops else ""
    return markup.joined(
        bar,
        markup.text(_("%(engines)s at %(percent)s%% CPU") % words),
        markup.note(_("%(packets)s packets/s, %(megabits)s Mbit/s") % words),
        markup.text(lost, "text-danger"),
    )
