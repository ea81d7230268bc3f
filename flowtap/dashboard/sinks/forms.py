"""The form that creates or changes a sink."""

from typing import Any

from django import forms as fields
from django.utils.translation import gettext_lazy as _
from horizon import messages

from flowtap.client.resources import FlowTapSink
from flowtap.dashboard import forms, markup

SEVERITIES = {
    "low": _("All alerts"),
    "medium": _("Medium and high severity"),
    "high": _("High severity only"),
}


class Sink(forms.Unrevised):
    name = forms.Line(_("Name"))
    url = forms.Line(
        _("URL"),
        example="https://siem.example.com/hook",
        required=True,
        max_length=None,
        help_text=_(
            "A signed webhook at https:// or http://, or a server at "
            "syslog://HOST:PORT or syslog+tls://HOST:PORT."
        ),
    )
    severity = fields.ChoiceField(label=_("Send"), choices=forms.choices(SEVERITIES))

    def save(self, data: dict[str, Any]) -> FlowTapSink:
        if self.subject is None:
            sink = self.client.create_sink(**data)
            done = _("Created sink %s. It gets the alerts from now on.")
        else:
            changes = forms.changes(self.subject, data)
            sink = self.client.update_sink(self.subject, **changes)
            done = _("Saved sink %s.")
        messages.success(self.request, done % markup.name_of(sink))
        return sink
