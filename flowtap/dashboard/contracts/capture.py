"""The dialog that captures a port's frames, and streams them to capture.js.

Its answer is lines of JSON, each with the progress and the next piece of the file.
They come also while the port is silent, since only a failed write tells the web
server that the browser has gone.
"""

import base64
import json
import threading
from collections.abc import Generator, Iterator
from typing import Any

from django import forms as fields
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.utils import timezone
from django.utils.text import slugify
from django.utils.translation import gettext_lazy as _

from flowtap.client.calls.captures import Capture
from flowtap.dashboard import api, forms, markup, mentions, views
from flowtap.dashboard.contracts import words
from flowtap.dashboard.ports import Ports

# A capture holds one of the web server's threads while it runs.
_MOST_SECONDS = 300
_TURNS = threading.BoundedSemaphore(2)


class _Busy(Exception):
    """This web process runs as many captures as it may."""


class Form(forms.Form):
    port_id = fields.ChoiceField(label=_("Port"))
    flow = forms.Text(
        _("Filter"), rows=2, example="tcp; tp_dst = 80", help_text=words.FILTER_HELP
    )
    direction = fields.ChoiceField(
        label=_("Direction"), choices=forms.choices(words.DIRECTIONS)
    )
    duration = fields.IntegerField(
        label=_("Duration (seconds)"),
        initial=30,
        min_value=1,
        max_value=_MOST_SECONDS,
        help_text=_("For a longer one, use the command openstack flowtap capture."),
    )
    count = fields.IntegerField(
        label=_("Stop After (frames)"), required=False, min_value=1, max_value=2**31
    )

    field_of = {"src_port_id": "port_id", "expires_in": "duration"}

    def __init__(self, request: HttpRequest, **kwargs: Any) -> None:
        super().__init__(request, **kwargs)
        self._ports = Ports.of_project(request, request.user.project_id)
        self.fields["port_id"].choices = [
            ("", _("Select a port")),
            *self._ports.choices(),
        ]
        self.initial["port_id"] = request.GET.get("port_id")

    def save(self, data: dict[str, Any]) -> Iterator[str] | None:
        lines = self._lines(data)
        try:
            # Up to there it has made the contract, whose refusal belongs in the form.
            next(lines)
        except _Busy:
            self.refuse(str(_("Other captures are under way. Try again shortly.")))
            return None
        return lines

    def _lines(self, data: dict[str, Any]) -> Generator[str, None, None]:
        port = self._ports[data.pop("port_id")]
        stem = slugify(port.name, allow_unicode=True)[:100] or "capture"
        if not _TURNS.acquire(blocking=False):
            raise _Busy
        try:
            with self.client.capture(port, **data) as capture:
                yield ""
                yield _line(file=f"{stem}-{timezone.localtime():%Y%m%d-%H%M%S}.pcapng")
                failure = ""
                try:
                    for piece in capture:
                        yield _progress(capture, piece)
                except api.FAILURES as error:
                    failure = mentions.explain(self.request, error)
            yield _line(is_over=True, failure=failure)
        finally:
            _TURNS.release()


def _progress(capture: Capture, piece: bytes) -> str:
    counts = {
        "frames": markup.number(capture.frames),
        "dropped": markup.number(capture.dropped),
    }
    said = [_("Frames captured: %(frames)s. Dropped: %(dropped)s.") % counts]
    if capture.is_full:
        said.append(str(_("It has reached the cloud's limit on size.")))
    return _line(
        data=base64.b64encode(piece).decode(),
        progress=" ".join(said) if capture.is_active else "",
    )


def _line(**content: object) -> str:
    return json.dumps(content) + "\n"


class Dialog(views.Dialog):
    page_title = _("Capture Traffic")
    submit_label = _("Start Capture")
    template_name = "flowtap/contracts/capture.html"
    form_class = Form
    form_id = "flowtap-capture"
    rule = "get_flowtap_frames"

    def form_valid(self, form: Form) -> HttpResponse:
        lines = form.handle(self.request, form.cleaned_data)
        if lines is None:
            return self.form_invalid(form)
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingHttpResponse(lines, "application/x-ndjson", headers=headers)
