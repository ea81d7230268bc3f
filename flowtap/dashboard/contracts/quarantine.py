"""The dialog that shuts a port in."""

from typing import Any

from django import forms as fields
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from horizon import messages
from openstack import exceptions

from flowtap.client.resources import FlowTap
from flowtap.dashboard import forms, markup, usable_monitors, views
from flowtap.dashboard.ports import Ports
from flowtap.model.monitor import Mode


class Form(forms.Form):
    port_id = fields.ChoiceField(
        label=_("Port"),
        help_text=_(
            "It loses all of its connections at once, whatever its policy allows."
        ),
    )
    allow_ssh_from = forms.Lines(
        _("Allow SSH From"),
        rows=2,
        example="203.0.113.0/24",
        help_text=_("Addresses or networks, one to a line."),
    )
    evidence = fields.ChoiceField(
        label=_("Evidence"),
        required=False,
        help_text=_("A passive monitor that gets a copy of what the port tries."),
    )

    field_of = {"src_port_id": "port_id", "monitor_id": "evidence"}

    def __init__(self, request: HttpRequest, **kwargs: Any) -> None:
        super().__init__(request, **kwargs)
        project_id = request.user.project_id
        self._ports = Ports.of_project(request, project_id)
        usable = usable_monitors.by(self.client, project_id)
        self._monitors = {m.id: m for m in usable if m.mode == Mode.PASSIVE}
        self.fields["port_id"].choices = [
            ("", _("Select a port")),
            *self._ports.choices(),
        ]
        self.fields["evidence"].choices = [
            ("", _("None")),
            *((id, markup.name_of(monitor)) for id, monitor in self._monitors.items()),
        ]
        self.initial["port_id"] = request.GET.get("port_id")

    def save(self, data: dict[str, Any]) -> FlowTap | None:
        network: Any = self.client.connection.network
        port = network.get_port(data["port_id"])
        evidence = self._monitors.get(data["evidence"])
        try:
            contract = self.client.quarantine(port, data["allow_ssh_from"], evidence)
        except exceptions.InvalidRequest as error:
            self.add_error("allow_ssh_from", error.message)
            return None
        said = _("Port %s is in quarantine once its contract is active.")
        messages.success(self.request, said % self._ports.label(port.id))
        return contract


class Dialog(views.Dialog):
    page_title = submit_label = _("Quarantine Port")
    form_class = Form
    rule = "create_flowtap"
