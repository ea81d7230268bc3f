"""The table of contracts."""

from collections.abc import Mapping
from typing import Any

from django.http import HttpRequest
from django.template.defaultfilters import filesizeformat
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from flowtap.client.resources import FlowTap
from flowtap.dashboard import api, markup, paging, tables, usable_monitors
from flowtap.dashboard.contracts import words
from flowtap.dashboard.mentions import Mentions
from flowtap.dashboard.ports import Ports
from flowtap.model.contract import SENDING, Action


class Create(tables.Link):
    name = "create"
    verbose_name = _("Create Contract")
    url = "contracts:create"
    classes = ("ajax-modal",)
    icon = "plus"
    rule = "create_flowtap"


class Quarantine(tables.Link):
    name = "quarantine"
    verbose_name = _("Quarantine Port")
    url = "contracts:quarantine"
    classes = ("ajax-modal",)
    icon = "ban"
    rule = "create_flowtap"


class Capture(tables.Link):
    name = "capture"
    verbose_name = _("Capture Traffic")
    url = "contracts:capture"
    classes = ("ajax-modal",)
    icon = "download"
    rule = "get_flowtap_frames"


class CaptureAtSource(Capture):
    name = "capture_at_source"

    def get_link_url(self, datum: Any = None) -> str:
        return self.table.url(self.url, port_id=datum.src_port_id)


def _is_capture(contract: FlowTap | None) -> bool:
    """Whoever reads its frames has set its terms, so it can only be deleted."""
    return contract is not None and contract.action == Action.CAPTURE


class Release(tables.Batch):
    name = "release"
    rule = "delete_flowtap"
    removes = True

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Release Port", "Release Ports", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Released", "Released", count)

    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        is_ours = datum and datum.action == Action.QUARANTINE and not datum.provider
        return bool(is_ours) and super().allowed(request, datum)

    def act(self, table: tables.Table, id: str) -> None:
        client = api.client(table.request)
        client.release(client.get_flowtap(id).src_port_id)

    def name_of(self, table: tables.Table, datum: FlowTap) -> str:
        ports = Ports.among(table.request, [datum.src_port_id], datum.project_id)
        return ports.label(datum.src_port_id)


class _Switch(tables.Switch):
    rule = "update_flowtap"

    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        return not _is_capture(datum) and super().allowed(request, datum)

    def act(self, table: tables.Table, id: str) -> None:
        api.client(table.request).update_flowtap(id, admin_state_up=self.admin_state_up)


class Enable(_Switch):
    name = "enable"
    admin_state_up = True

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Enable Contract", "Enable Contracts", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Enabled contract", "Enabled contracts", count)


class Disable(_Switch):
    name = "disable"
    action_type = "danger"
    help_text = _(
        "The traffic will no longer be inspected or blocked. A stored policy may "
        "enable its own contracts again."
    )
    admin_state_up = False

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Disable Contract", "Disable Contracts", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Disabled contract", "Disabled contracts", count)


class Edit(tables.Link):
    name = "edit"
    verbose_name = _("Edit Contract")
    url = "contracts:edit"
    classes = ("ajax-modal",)
    rule = "update_flowtap"

    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        return not _is_capture(datum) and super().allowed(request, datum)


class Delete(tables.Delete):
    rule = "delete_flowtap"
    help_text = _(
        "The traffic will no longer be inspected. A stored policy makes its own "
        "contracts again."
    )

    @staticmethod
    def action_present(count: int) -> Any:
        return ngettext("Delete Contract", "Delete Contracts", count)

    @staticmethod
    def action_past(count: int) -> Any:
        return ngettext("Deleted contract", "Deleted contracts", count)

    def act(self, table: tables.Table, id: str) -> None:
        api.client(table.request).delete_flowtap(id, ignore_missing=False)


class Contracts(tables.Table):
    title = tables.Column(_("Name"))
    source = tables.Column(_("Source"))
    action = tables.Column(_("Action"))
    destination = tables.Column(_("Destination"))
    flow = tables.Column(_("Filter"), classes=["flowtap-wide"])
    status = tables.Column(_("Status"), classes=["flowtap-wide"])
    counters = tables.Column(_("Delivered"), classes=["flowtap-figures"])

    class Meta:
        name = "contracts"
        verbose_name = _("Contracts")
        css_classes = "flowtap-table"
        no_data_message = _(
            "No contracts yet. A contract forwards or redirects a port's traffic to "
            "a security monitor."
        )
        table_actions = (Create, Capture, Quarantine, Delete)
        table_actions_menu = (Enable, Disable)
        row_actions = (Release, Edit, Enable, Disable, CaptureAtSource, Delete)

    def prepare(self, items: list[FlowTap]) -> None:
        client = api.client(self.request)
        project_id = items[0].project_id if items else ""
        ids = (id for item in items for id in (item.src_port_id, item.dst_port_id))
        self._ports = Ports.among(self.request, ids, project_id)
        self._monitors = usable_monitors.names(
            client, (item.monitor_id for item in items)
        )
        self._mentions = Mentions(self.request, (c.status_detail for c in items))
        owners = (item.owner for item in items)
        found = paging.among(client.policies, owners, project_id=project_id)
        self._policies = {policy.id: markup.name_of(policy) for policy in found}

    def fetch(self, id: str) -> FlowTap:
        return api.client(self.request).get_flowtap(id)

    def show_title(self, contract: FlowTap) -> SafeString:
        url = self.url("contracts:detail", contract.id)
        owner = contract.owner
        if owner in self._policies:
            owner = _("Policy %s") % self._policies[owner]
        notes = filter(None, [owner, str(_("Provider")) if contract.provider else ""])
        return markup.joined(
            markup.link(url, markup.name_of(contract)), markup.note(", ".join(notes))
        )

    def show_owner(self, contract: FlowTap) -> SafeString | None:
        if contract.owner in self._policies:
            url = self.url("policies:detail", contract.owner)
            return markup.link(url, self._policies[contract.owner])
        return markup.text(contract.owner) if contract.owner else None

    def show_source(self, contract: FlowTap) -> SafeString:
        return self._ports.show(contract.src_port_id)

    def show_action(self, contract: FlowTap) -> Any:
        end = contract.expires_at and _("Until %s") % markup.moment(contract.expires_at)
        action = words.ACTIONS.get(contract.action, contract.action)
        return markup.joined(action, markup.note(end))

    def show_destination(self, contract: FlowTap) -> SafeString:
        if id := contract.monitor_id:
            url = self.url("monitors:detail", id)
            link = markup.link(url, self._monitors.get(id, id))
            return markup.joined(link, markup.note(_("Monitor")))
        if contract.dst_port_id:
            return self._ports.show(contract.dst_port_id)
        return (
            markup.deleted() if contract.action in SENDING else markup.note(_("None"))
        )

    def show_flow(self, contract: FlowTap) -> SafeString:
        notes = []
        if contract.direction != "both":
            notes.append(words.DIRECTIONS.get(contract.direction, contract.direction))
        if count := len(contract.exclude):
            notes.append(ngettext("%d exclude", "%d excludes", count) % count)
        flow = markup.code(contract.flow) if contract.flow else _("Every frame")
        return markup.joined(flow, *map(markup.note, notes))

    def show_status(self, contract: FlowTap) -> SafeString:
        return markup.live(contract.id, "status", status(contract, self._mentions))

    def show_counters(self, contract: FlowTap) -> SafeString:
        return markup.live(contract.id, "counters")


def status(contract: FlowTap, mentions: Mentions) -> SafeString:
    return markup.state(contract.status, mentions.named(contract.status_detail))


def counters(stats: Mapping[str, Any]) -> SafeString:
    """The totals of both directions, and any loss."""
    sides = stats["ingress"], stats["egress"]
    packets, size, bypassed = (
        sum(side[name] for side in sides) for name in ("packets", "bytes", "bypassed")
    )
    dropped = sum(sum(side["dropped"].values()) for side in sides)
    losses = [
        markup.text(message % markup.number(count), "text-danger", "div")
        for count, message in (
            (dropped, ngettext("%s dropped", "%s dropped", dropped)),
            (bypassed, ngettext("%s uninspected", "%s uninspected", bypassed)),
        )
        if count
    ]
    total = ngettext("%s packet", "%s packets", packets) % markup.number(packets)
    return markup.joined(total, markup.note(filesizeformat(size)), *losses)
