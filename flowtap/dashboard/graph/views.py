"""The page of the service graph."""

import datetime
from typing import Any
from urllib.parse import urlencode

from django.utils.translation import gettext_lazy as _
from horizon.views import HorizonTemplateView
from openstack_dashboard.api import base

from flowtap.dashboard import ages, api, failures, views
from flowtap.dashboard.graph import model, page, rows, words
from flowtap.dashboard.graph.directory import Grouping
from flowtap.dashboard.graph.model import Arrow
from ftc.errors import CloudError

_RULES = {
    "links": "get_flowtap_link",
    "alerts": "get_flowtap_alert",
    "books": "get_flowtap_address_book",
}


class IndexView(views.Page, HorizonTemplateView):
    template_name = "flowtap/graph/index.html"
    page_title = _("Service graph")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        query = self.request.GET
        window = query["since"] if query.get("since") in ages.WORDS else "24h"
        by = query["group"] if query.get("group") in list(Grouping) else Grouping.NAME
        options = {"since": window, "group": by}
        context: dict[str, Any] = super().get_context_data(**kwargs) | {
            "windows": ages.WORDS,
            "groupings": words.GROUPINGS,
            "whole_url": f"?{urlencode(options)}",
            **options,
        }
        try:
            found = self._fetch(ages.start(window))
        except api.FAILURES as error:
            return context | {"failure": failures.explain(error)}
        except CloudError as error:
            return context | {"failure": error}

        graph = whole = model.build(found, Grouping(by))
        names = words.names(whole)
        context["warnings"] = [words.MISSING[name] for name in sorted(found.missing)]
        context["choices"] = {str(key): name for key, name in names.items()}
        if wanted := query.get("focus"):
            if focus := next((key for key in names if str(key) == wanted), None):
                graph = whole.around(focus)
                context["focus"] = {"key": wanted, "name": names[focus]}
            else:
                context["warnings"].append(
                    _("That service is not in the graph, so all are shown.")
                )
        context |= page.context(
            graph,
            names,
            lambda key: "?" + urlencode(options | {"focus": str(key)}),
            lambda arrow: self.url(
                "alerts:index", since=window, **_alert_filters(arrow)
            ),
        )
        context["undrawn"] = len(graph.undrawn)
        context["alerts_url"] = self.url("alerts:index", since=window)
        return context

    def _fetch(self, since: datetime.datetime) -> rows.Rows:
        request = self.request
        return rows.fetch(
            api.connection(request),
            request.user.project_id,
            since,
            has_servers=base.is_service_enabled(request, "compute"),
            withheld=[
                n for n, rule in _RULES.items() if not api.allowed(request, rule)
            ],
        )


def _alert_filters(arrow: Arrow) -> dict[str, str]:
    """What all of the arrow's alerts have in common, so that none is left out."""
    filters = {}
    for choices in ("verdict",), ("src_service", "src_ip"), ("dst_service", "dst_ip"):
        for name in choices:
            first, *others = {alert[name] for alert in arrow.alerts}
            if first and not others:
                filters[name] = first
                break
    return filters
