"""List, show, create and change sinks."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.utils.decorators import method_decorator
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache

from flowtap.client.resources import FlowTapSink
from flowtap.dashboard import api, markup, views
from flowtap.dashboard.sinks import forms, tables

_INDEX = "sinks:index"


class Index(views.Listing):
    page_title = _("Sinks")
    table_class = tables.Sinks
    live = "sinks:live"

    def each(self, **query: Any) -> Iterator[FlowTapSink]:
        return self.client.sinks(project_id=self.request.user.project_id, **query)


class Live(views.Live):
    def cells(self, ids: list[str]) -> Mapping[str, Mapping[str, object]]:
        found = self.client.sinks(id=ids)
        return {sink.id: {"status": tables.status(sink)} for sink in found}


class Create(views.Dialog):
    page_title = submit_label = _("Create Sink")
    form_class = forms.Sink
    index = _INDEX
    rule = "create_flowtap_sink"


class Edit(Create):
    page_title = _("Edit Sink")
    submit_label = _("Save Changes")
    rule = "update_flowtap_sink"

    def subjects(self) -> dict[str, Any]:
        return {"subject": self.client.get_sink(self.kwargs["id"])}


@method_decorator(never_cache, "get")
class Detail(views.Detail):
    index = _INDEX

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        sink = self.client.get_sink(kwargs["id"])
        table = tables.Sinks(self.request, [sink])
        rows = [
            (_("URL"), table.show_target(sink)),
            (_("Sends"), table.show_severity(sink)),
            (_("Status"), table.show_status(sink)),
            (_("ID"), sink.id),
        ]
        rule = "get_flowtap_sink_secret"
        if sink.is_webhook and api.allowed(self.request, rule, sink.project_id):
            key = markup.code(self.client.sink_secret(sink))
            rows.append((_("Signing Key"), markup.folded(_("Show"), key)))
        return {
            **views.details(table, sink, self.index, [(_("Sink"), rows)]),
            "live_url": self.url("sinks:live"),
        }
