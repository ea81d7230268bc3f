"""The fields with which a form says when a contract ends."""

from collections.abc import MutableMapping
from typing import Any

from django import forms as fields
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from flowtap.dashboard import forms, markup

_NEVER, _KEEP, _AT = "", "keep", "at"
_SPANS = {
    15 * 60: _("In 15 minutes"),
    3600: _("In an hour"),
    8 * 3600: _("In 8 hours"),
    86400: _("In a day"),
    7 * 86400: _("In a week"),
}


class Expiring(forms.Form):
    expiry = fields.ChoiceField(
        label=_("Expires"),
        required=False,
        choices=[(_NEVER, _("Never")), *_SPANS.items(), (_AT, _("At a set time"))],
        widget=fields.Select({"class": "switchable", "data-slug": "expiry"}),
        help_text=_("The contract is deleted then."),
    )
    expiry_time = fields.DateTimeField(
        required=False, widget=fields.DateTimeInput({"type": "datetime-local"})
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        time = self.fields["expiry_time"]
        time.label = _("Time (%s)") % timezone.get_current_timezone_name()
        time.widget.attrs |= {
            "class": "switched",
            "data-switch-on": "expiry",
            f"data-expiry-{_AT}": time.label,
        }
        if self.subject and self.subject.expires_at:
            kept = _("As before, at %s") % markup.moment(self.subject.expires_at)
            choice = self.fields["expiry"]
            choice.choices = [(_KEEP, kept), *choice.choices]
            self.initial["expiry"] = _KEEP

    def clean(self) -> dict[str, Any]:
        data: dict[str, Any] = super().clean()
        if data.get("expiry") != _AT:
            self.errors.pop("expiry_time", None)
        elif not data.get("expiry_time") and "expiry_time" not in self.errors:
            self.add_error("expiry_time", _("This field is required."))
        return data


def take(data: MutableMapping[str, Any]) -> dict[str, Any]:
    """Remove the fields from a form's data, and give what the API needs for them."""
    choice, time = data.pop("expiry"), data.pop("expiry_time", None)
    if choice == _KEEP:
        return {}
    if choice == _NEVER:
        return {"expires_at": None}
    if choice == _AT:
        return {"expires_at": time.isoformat()}
    return {"expires_in": int(choice)}
