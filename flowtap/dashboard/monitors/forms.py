"""The forms that create or change a monitor, and a member."""

from typing import Any

from django import forms as fields
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from horizon import messages

from flowtap.client.resources import FlowTapMember, FlowTapMonitor
from flowtap.dashboard import api, forms, markup
from flowtap.dashboard.contracts.words import DELIVERIES
from flowtap.dashboard.ports import Ports
from flowtap.model import limits

MODES = {
    "passive": _("Passive: takes forwards"),
    "inline": _("Inline: takes redirects"),
}
SELECTIONS = {
    "local": _("Local: the nearest member"),
    "addresses": _("Spread by addresses"),
    "connections": _("Spread by connections"),
}


class Monitor(forms.Form):
    revision_number = forms.revision()
    name = forms.Line(_("Name"), help_text=_("Policies can refer to it by this name."))
    description = forms.Line(_("Description"))
    mode = fields.ChoiceField(label=_("Mode"), choices=forms.choices(MODES))
    selection = fields.ChoiceField(
        label=_("Selection"),
        choices=forms.choices(SELECTIONS),
        help_text=_("Which member gets the traffic. Rules need the nearest."),
    )
    delivery = fields.ChoiceField(
        label=_("Delivery"),
        required=False,
        choices=forms.choices({"": _("Default"), **DELIVERIES}),
        help_text=_("An inline or shared monitor always has VLAN."),
    )
    shared = fields.BooleanField(
        label=_("Shared"),
        required=False,
        help_text=_("Every project may send to it, and none sees its members."),
    )

    def __init__(self, request: HttpRequest, **kwargs: Any) -> None:
        super().__init__(request, **kwargs)
        verb = "update" if self.subject else "create"
        if not api.allowed(request, f"{verb}_flowtap_monitor:shared"):
            self.without("shared")
        if self.subject:
            self.fields["mode"].disabled = True
            self.fields["delivery"].choices = forms.choices(DELIVERIES)

    def save(self, data: dict[str, Any]) -> FlowTapMonitor:
        if self.subject is None:
            given = {name: value for name, value in data.items() if value}
            monitor = self.client.create_monitor(**given)
            done = _("Created monitor %s.")
        else:
            revision = data.pop("revision_number")
            monitor = self.client.update_monitor(
                self.subject, if_revision=revision, **forms.changes(self.subject, data)
            )
            done = _("Saved monitor %s.")
        messages.success(self.request, done % markup.name_of(monitor))
        return monitor


class Member(forms.Unrevised):
    name = forms.Line(_("Name"))
    port_id = fields.ChoiceField(
        label=_("Port"), help_text=_("Where frames enter the appliance.")
    )
    remote = forms.Line(
        _("Or a Remote Sensor"),
        example="vxlan:203.0.113.7,key=1",
        help_text=_(
            "One outside the cloud, as vxlan:ADDRESS, gre:ADDRESS or erspan:ADDRESS. "
            "The cloud's operator says which addresses are allowed."
        ),
    )
    return_port_id = fields.ChoiceField(
        label=_("Return Port"),
        required=False,
        help_text=_("The second port of an inline appliance that has two."),
    )
    weight = fields.IntegerField(
        label=_("Weight"),
        initial=1,
        min_value=limits.WEIGHTS[0],
        max_value=limits.WEIGHTS[-1],
        help_text=_("Its share of the traffic."),
    )
    admin_state_up = fields.BooleanField(
        label=_("Takes Traffic"),
        required=False,
        initial=True,
        help_text=_("Clear this to drain the member."),
    )

    def __init__(
        self, request: HttpRequest, monitor: FlowTapMonitor, **kwargs: Any
    ) -> None:
        super().__init__(request, **kwargs)
        self._monitor = monitor
        if self.subject:
            self.without("port_id", "remote", "return_port_id")
            return
        ports = Ports.of_project(request, monitor.project_id).choices()
        self.fields["port_id"].choices = [("", _("Select a port")), *ports]
        self.fields["return_port_id"].choices = [("", _("None")), *ports]
        if monitor.mode == "inline":
            self.without("remote")
        else:
            self.without("return_port_id")
            self.fields["port_id"].required = False

    def clean(self) -> dict[str, Any]:
        data: dict[str, Any] = super().clean()
        has_both = {"port_id", "remote"} <= data.keys()
        if has_both and bool(data["port_id"]) == bool(data["remote"]):
            self.add_error("port_id", _("Give either a port or a remote sensor."))
        return data

    def save(self, data: dict[str, Any]) -> FlowTapMember:
        if self.subject is None:
            given = {name: value for name, value in data.items() if value != ""}
            member = self.client.create_member(self._monitor, **given)
            done = _("Added member %s.")
        else:
            changes = forms.changes(self.subject, data)
            member = self.client.update_member(self._monitor, self.subject, **changes)
            done = _("Saved member %s.")
        ports = Ports.among(self.request, [member.port_id], self._monitor.project_id)
        messages.success(self.request, done % ports.name_member(member))
        return member
