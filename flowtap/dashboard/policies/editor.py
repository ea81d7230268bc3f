"""The page on which a policy is written, previewed and saved."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from django import forms as fields
from django import shortcuts
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy
from horizon import messages
from openstack import exceptions

from flowtap.client.resources import FlowTapPolicy
from flowtap.dashboard import api, forms, markup, usable_monitors, views
from flowtap.dashboard.contracts.words import ACTIONS
from flowtap.dashboard.login import Login
from flowtap.dashboard.policies import preview, tables, upload
from flowtap.dashboard.ports import Ports
from flowtap.model import limits

_EXAMPLE = """\
execute[flowtap:tap(port, ids, "tcp; tp_dst = 80", "forward")] :-
    flowtap:port_tags(port, "web"), flowtap:monitors(id=ids, name="ids")"""
_REFUSED_TEXT = "Invalid input for text: "
_KINDS = {
    "create": (pgettext_lazy("change", "Create"), "success"),
    "update": (pgettext_lazy("change", "Update"), "info"),
    "delete": (pgettext_lazy("change", "Delete"), "danger"),
    "held": (pgettext_lazy("change", "Kept until its port is served"), "warning"),
    "unchanged": (pgettext_lazy("change", "Unchanged"), "default"),
}


class Policy(forms.Form):
    """Needs no call to be shown again, so that no failure loses what was typed."""

    revision_number = forms.revision()
    name = forms.Line(
        _("Name"), help_text=_("Other policies can read its tables by this name.")
    )
    description = forms.Line(_("Description"))
    mode = fields.ChoiceField(
        label=_("Mode"),
        choices=[
            ("enforce", _("Enforce: block what is not allowed")),
            ("audit", _("Audit: only log what would be blocked")),
        ],
    )
    text = forms.Text(_("Text"), rows=18, example=_EXAMPLE, required=True, strip=False)

    def __init__(self, request: HttpRequest, id: str | None, **kwargs: Any) -> None:
        super().__init__(request, **kwargs)
        self._id = id
        self.problems: list[preview.Problem] = []
        self.fields["text"].widget.attrs["wrap"] = "off"
        if id:
            self.fields["revision_number"] = forms.revision()

    def clean_text(self) -> str:
        text: str = self.cleaned_data["text"]
        if len(text.encode()) > limits.POLICY_BYTES:
            raise fields.ValidationError(upload.TOO_LARGE)
        return text

    @functools.cached_property
    def login(self) -> Login:
        """For the policy's own project, which is another if an admin edits it."""
        login = api.login(self.request)
        if self._id is None:
            return login
        project_id = self.client.get_policy(self._id).project_id
        return dataclasses.replace(login, project_id=project_id)

    def try_out(self) -> preview.Preview:
        data = self.cleaned_data
        draft = preview.Draft(self._id, data["name"], data["mode"], data["text"])
        return preview.of(draft, self.login)

    def save(self, data: dict[str, Any]) -> FlowTapPolicy | None:
        if self._id is None:
            return self.client.create_policy(**data)
        revision = data.pop("revision_number")
        try:
            return self.client.update_policy(self._id, if_revision=revision, **data)
        except exceptions.PreconditionFailedException:
            newer = self.client.get_policy(self._id).revision_number
        self.data = self.data.copy()
        self.data["revision_number"] = newer
        self.refuse(
            _(
                "The policy has been changed since you opened it, so yours is not "
                "saved. Save again to replace those changes."
            )
        )
        return None

    def refuse(self, cause: str) -> None:
        if not cause.startswith(_REFUSED_TEXT):
            super().refuse(str(cause))
            return
        self.add_error(None, _("The policy is not saved, as its text has errors."))
        # The API's refusal is prose. A preview finds the same errors, with their lines.
        with contextlib.suppress(preview.Busy, preview.Failed, *api.FAILURES):
            self.problems = list(self.try_out().errors)
        said = cause.removeprefix(_REFUSED_TEXT).split("\n")
        self.problems = self.problems or list(map(preview.Problem, said))


class Create(views.Page):
    title = _("Create Policy")
    index = "policies:index"
    rule = "create_flowtap_policy"

    def get(self, request: HttpRequest, id: str | None = None) -> HttpResponse:
        subject = self.client.get_policy(id) if id else None
        return self._editor(Policy(request, id, subject=subject))

    def post(self, request: HttpRequest, id: str | None = None) -> HttpResponse:
        form = Policy(request, id, data=request.POST)
        if "preview" in request.POST:
            context = self._preview(form)
            return shortcuts.render(request, "flowtap/policies/_preview.html", context)
        if form.is_valid() and (policy := form.handle(request, form.cleaned_data)):
            messages.success(request, _("Saved policy %s.") % markup.name_of(policy))
            return shortcuts.redirect(self.url("policies:detail", policy.id))
        return self._editor(form)

    def _editor(self, form: Policy) -> HttpResponse:
        context = {
            "page_title": self.title,
            "custom_breadcrumb": [(_("Policies"), self.url(self.index))],
            "form": form,
            "errors": _listed(form.problems),
            "upload": {
                "url": self.url("policies:upload"),
                "most_bytes": str(upload.MOST_BYTES),
                "too_large": upload.TOO_LARGE,
            },
            "cancel_url": self.url(self.index),
        }
        return shortcuts.render(self.request, "flowtap/policies/edit.html", context)

    def _preview(self, form: Policy) -> dict[str, Any]:
        if not form.is_valid():
            said = (f"{f.label}: {error}" for f in form for error in f.errors)
            return {"errors": _listed(map(preview.Problem, said))}
        try:
            found = form.try_out()
        except preview.Busy:
            return {"failure": _("Other previews are under way. Try again shortly.")}
        except preview.Failed:
            return {"failure": _("The preview failed. The dashboard's log says why.")}
        context = {"errors": _listed(found.errors), "warnings": _listed(found.warnings)}
        if found.errors:
            return context
        return {
            **context,
            "preview": found,
            "rows": self._rows(found.changes, form.login.project_id),
            "addresses": markup.lines(map(markup.code, found.addresses)),
            "left_out": sum(found.counts.values()) - len(found.changes),
            "uncovered": tables.uncovered(
                self.request, form.login.project_id, found.uncovered
            ),
        }

    def _rows(
        self, changes: tuple[preview.Change, ...], project_id: str
    ) -> list[dict[str, Any]]:
        ids = (id for c in changes for id in (c.src_port_id, c.dst_port_id))
        ports = Ports.among(self.request, ids, project_id)
        monitors = usable_monitors.names(self.client, (c.monitor_id for c in changes))

        def destination(change: preview.Change) -> Any:
            if not (change.monitor_id or change.dst_port_id):
                return markup.note(_("None"))
            if not change.monitor_id:
                return ports.show(change.dst_port_id)
            name = markup.text(monitors.get(change.monitor_id, change.monitor_id))
            return markup.joined(name, markup.note(_("Monitor")))

        return [
            {
                "kind": markup.badge(*_KINDS[change.kind]),
                "source": ports.show(change.src_port_id),
                "action": ACTIONS.get(change.action, change.action),
                "destination": destination(change),
                "flow": markup.code(change.flow) if change.flow else _("Every frame"),
                "details": markup.lines(map(markup.code, change.details)),
                "rules": markup.lines(map(markup.code, change.rules)),
            }
            for change in changes
        ]


class Edit(Create):
    title = _("Edit Policy")
    rule = "update_flowtap_policy"


def _listed(problems: Iterable[preview.Problem]) -> list[dict[str, Any]]:
    return [
        {"line": p.line, "column": p.column, "message": markup.text(p.message)}
        for p in problems
    ]
