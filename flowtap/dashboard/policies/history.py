"""A policy's versions, what each changed, and the dialog that returns to one."""

import itertools
import types
from collections.abc import Mapping
from typing import Any

from django.http import HttpRequest
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _
from horizon import messages

from flowtap.client import difference
from flowtap.client.resources import FlowTapPolicy
from flowtap.dashboard import forms, markup, tables, views
from flowtap.dashboard.policies.tables import MODES

_LINES = 2000
_STYLES = {"+": "bg-success", "-": "bg-danger", "@": "text-muted"}


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> SafeString:
    """Each has a ``text`` and a ``mode``."""
    said = []
    if old["mode"] != new["mode"]:
        modes = {"old": MODES[old["mode"]], "new": MODES[new["mode"]]}
        said.append(_("The mode changes from %(old)s to %(new)s.") % modes)
    found = difference.unified(old["text"], new["text"])
    lines = [
        markup.text(line, _STYLES.get(line[0], ""), "div")
        for line in itertools.islice(found, _LINES)
    ]
    if not lines:
        said.append(_("The text is the same."))
    if next(found, None):
        said.append(_("Only the first %d lines are shown.") % _LINES)
    notes = (markup.text(each, tag="p") for each in said)
    return markup.joined(*notes, markup.box(lines, "flowtap-code flowtap-diff"))


class RollBack(tables.Link):
    name = "roll_back"
    verbose_name = _("Roll Back to This")
    url = "policies:roll_back"
    classes = ("ajax-modal",)
    rule = "update_flowtap_policy"

    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        return not datum.is_current and super().allowed(request, datum)


class Versions(tables.Table):
    """Its ``parent`` is the policy."""

    version = tables.Column(_("Version"))
    saved = tables.Column(_("Saved"), classes=["text-nowrap"])
    user = tables.Column(_("By"))
    mode = tables.Column(_("Mode"))

    class Meta:
        name = "versions"
        verbose_name = _("Versions")
        hidden_title = False
        css_classes = "flowtap-table"
        no_data_message = _("No version has been recorded yet.")
        row_actions = (RollBack,)

    def get_object_display(self, datum: Any) -> str:
        return str(_("Version %d") % datum.version)

    def show_version(self, row: Any) -> SafeString:
        url = self.url("policies:history", self.kwargs["parent"].id, version=row.id)
        link = markup.link(url, self.get_object_display(row))
        current = markup.badge(_("Current"), "success") if row.is_current else ""
        return markup.joined(link, current)

    def show_saved(self, row: Any) -> str:
        return markup.moment(row.created_at)

    def show_user(self, row: Any) -> SafeString | None:
        name = row.user_name or row.user_id
        return markup.text(name) if name else None

    def show_mode(self, row: Any) -> Any:
        return MODES.get(row.mode, row.mode)


class History(views.Detail):
    template_name = "flowtap/policies/history.html"
    index = "policies:index"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        policy = self.client.get_policy(kwargs["id"])
        found = self.client.policy_history(policy)
        rows = [
            types.SimpleNamespace(
                id=str(each["version"]),
                project_id=policy.project_id,
                is_current=each is found[-1],
                **each,
            )
            for each in reversed(found)
        ]
        name = markup.name_of(policy)
        return {
            "page_title": _("History of %s") % name,
            "custom_breadcrumb": [
                (_("Policies"), self.url(self.index)),
                (name, self.url("policies:detail", policy.id)),
            ],
            "table": Versions(self.request, rows, parent=policy),
            **self._chosen(policy, [row.version for row in rows]),
        }

    def _chosen(self, policy: FlowTapPolicy, numbers: list[int]) -> dict[str, Any]:
        if not numbers:
            return {}
        asked = self.request.GET.get("version")
        number = next((each for each in numbers if str(each) == asked), numbers[0])
        new = self.client.policy_version(policy, number)
        if number - 1 in numbers:
            old = self.client.policy_version(policy, number - 1)
            heading = _("What Version %d Changed")
        else:
            old, heading = new | {"text": ""}, _("Version %d, the Oldest That Is Kept")
        return {"heading": heading % number, "changes": _changes(old, new)}


class Form(forms.Form):
    revision_number = forms.revision()

    def __init__(self, request: HttpRequest, version: int, **kwargs: Any) -> None:
        super().__init__(request, **kwargs)
        self._old = self.client.policy_version(self.subject, version)

    def preface(self) -> SafeString:
        said = _("This is saved as a new version, and takes effect at once.")
        now = {"text": self.subject.text, "mode": self.subject.mode}
        return markup.joined(markup.text(said, tag="p"), _changes(now, self._old))

    def save(self, data: dict[str, Any]) -> FlowTapPolicy:
        policy = self.client.update_policy(
            self.subject,
            if_revision=data["revision_number"],
            text=self._old["text"],
            mode=self._old["mode"],
        )
        words = {"name": markup.name_of(policy), "version": self._old["version"]}
        said = _("Rolled policy %(name)s back to version %(version)d.")
        messages.success(self.request, said % words)
        return policy


class Dialog(views.Dialog):
    page_title = submit_label = _("Roll Back Policy")
    form_class = Form
    index = "policies:index"
    rule = "update_flowtap_policy"

    def subjects(self) -> dict[str, Any]:
        policy = self.client.get_policy(self.kwargs["id"])
        return {"subject": policy, "version": self.kwargs["version"]}

    def get_success_url(self) -> str:
        return self.url("policies:history", self.kwargs["id"])
