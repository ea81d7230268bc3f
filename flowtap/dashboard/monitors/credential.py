"""The page that downloads a daemon's configuration, with a new credential in it."""

import dataclasses
from typing import Any

from django import forms as fields
from django.core.validators import RegexValidator
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _
from openstack_auth.utils import fix_auth_url_version_prefix
from openstack_dashboard.api import base

from flowtap.client.calls.credentials import INTERFACE
from flowtap.client.resources import FlowTapMonitor
from flowtap.dashboard import forms, markup, views
from flowtap.dashboard.ports import Ports


class Form(forms.Form):
    interface = forms.Line(
        _("Interface"),
        example="ens4",
        required=True,
        validators=[RegexValidator(INTERFACE, _("Give a name such as ens4."))],
        help_text=_("The instance's interface at which frames arrive."),
    )
    port_id = fields.ChoiceField(label=_("Its Port"), required=False)

    def __init__(
        self, request: HttpRequest, monitor: FlowTapMonitor, **kwargs: Any
    ) -> None:
        super().__init__(request, **kwargs)
        self._monitor = monitor
        self.fields["port_id"].choices = [
            ("", _("Found in cloud-init's data")),
            *Ports.of_project(request, monitor.project_id).choices(),
        ]

    def preface(self) -> object:
        words = _(
            "Each file holds a new application credential of yours, which can do only "
            "the job of the daemons of %s. Delete it under Identity to revoke it."
        )
        return markup.text(words % markup.name_of(self._monitor), tag="p")

    def save(self, data: dict[str, Any]) -> str:
        # Horizon may itself use an endpoint that no instance can reach.
        public = base.url_for(self.request, "identity", "publicURL")
        return dataclasses.replace(
            self.client.create_monitor_credential(self._monitor),
            auth_url=fix_auth_url_version_prefix(public)[0],
            region_name=self.request.user.services_region,
        ).configuration(**data)


class Page(views.Dialog):
    page_title = submit_label = _("Download Configuration")
    form_class = Form
    index = "monitors:index"
    rule = "create_flowtap_monitor_member"

    def subjects(self) -> dict[str, Any]:
        return {"monitor": self.client.get_monitor(self.kwargs["id"])}

    def parent_url(self) -> str:
        return self.url("monitors:detail", self.kwargs["id"])

    def form_valid(self, form: Form) -> HttpResponse:
        text = form.handle(self.request, form.cleaned_data)
        if text is None:
            return self.form_invalid(form)
        headers = {
            "Cache-Control": "no-store",
            "Content-Disposition": 'attachment; filename="flowtap-monitor.conf"',
        }
        return HttpResponse(text, "text/plain", headers=headers)
