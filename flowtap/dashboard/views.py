"""The kinds of page that the panel has: a table, details, a form, and live values."""

import concurrent.futures
import functools
import html
import http
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from django import shortcuts
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware import csrf
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views import generic
from horizon import exceptions, messages, tables
from horizon.forms import ModalFormView
from horizon.utils.functions import get_timezone
from horizon.utils.http import is_ajax
from horizon.views import HorizonTemplateView
from openstack_dashboard.utils.settings import get_page_size

from flowtap.client.api import Client
from flowtap.dashboard import addresses, api, forms, markup, mentions, paging
from flowtap.dashboard.tables import Table

# The ids of a page's rows must fit in a URL, and some rows cost a call each.
LIVE_ROWS = 50
_CALLS_AT_ONCE = 4
# The headers of session.js: whose page asks, and whether a form can be sent now.
_PROJECT, _READY = "X-FlowTap-Project", "X-FlowTap-Ready"

_T = TypeVar("_T")
#: Under a heading, labels with their values.
Section = tuple[str, list[tuple[str, object]]]


class Page(generic.View):
    """If the cloud fails it, goes back to the ``index`` and says why."""

    index = "index"
    #: The policy rule that the user must pass, beyond the panel's.
    rule = ""

    @property
    def client(self) -> Client:
        return api.client(self.request)

    def url(self, name: str, *ids: str, **query: str) -> str:
        return addresses.of(self.request, name, *ids, **query)

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if self.rule and not api.allowed(request, self.rule):
            raise exceptions.NotAuthorized
        if is_ajax(request):
            # Horizon would leave the zone of whomever this thread served last.
            timezone.activate(get_timezone(request))
            # Horizon would save the session as it was when this request began, and so
            # undo a switch of project that another tab makes meanwhile.
            request.session.modified = False
        if request.headers.get(_PROJECT) not in (None, request.user.project_id):
            return HttpResponse(status=http.HTTPStatus.CONFLICT)
        try:
            if _READY in request.headers:
                return self._ready()
            return super().dispatch(request, *args, **kwargs)
        except api.FAILURES as error:
            messages.error(request, mentions.explain(request, error))
        if is_ajax(request):
            return HttpResponse(status=http.HTTPStatus.BAD_GATEWAY)
        return shortcuts.redirect(self.url(self.index))

    def _ready(self) -> HttpResponse:
        """Neutron takes the login. A new login has a new token for its forms."""
        next(self.client.monitors(fields=["id"], limit=1), None)
        token = csrf.get_token(self.request)
        return JsonResponse({"token": token}, headers={"Cache-Control": "no-store"})


class Listing(Page, tables.DataTableView):
    template_name = "flowtap/table.html"
    filters_class: type[forms.Filters] = forms.Filters
    #: By sort key, whether it rises.
    order: Mapping[str, bool] = {"name": True, "id": True}
    most_rows = LIVE_ROWS
    #: The name of the page that keeps the rows current.
    live = ""

    def each(self, **query: Any) -> Iterator[Any]:
        raise NotImplementedError

    @functools.cached_property
    def filters(self) -> forms.Filters:
        return self.filters_class(self.request.GET)

    def fetch_page(self, size: int) -> paging.Page:
        return paging.fetch(
            functools.partial(self.each, **self.filters.query()),
            self.order,
            size,
            self.request.GET.get("marker"),
            self.request.GET.get("prev_marker"),
        )

    def get_data(self) -> list[Any]:
        self.failed = not self.filters.is_valid()
        if self.failed:
            return []
        table: Table = self.get_table()
        try:
            size = max(1, min(get_page_size(self.request), self.most_rows))
            page = self.fetch_page(size)
            table.prepare(page.items)
        except api.FAILURES as error:
            messages.error(self.request, mentions.explain(self.request, error))
            self.failed = True
            return []
        table.page = page
        return page.items

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        # An empty table reads as good news, so a failed call must not show as one.
        if self.failed:
            self.table._no_data_message = _("The list could not be fetched.")
        elif self.filters.is_set():
            self.table._no_data_message = _("Nothing matches the filters.")
        return {
            **super().get_context_data(**kwargs),
            "filters": self.filters,
            "live_url": self.live and self.url(self.live, *self.kwargs.values()),
        }


def details(
    table: Table, subject: Any, index: str, sections: Iterable[Section]
) -> dict[str, Any]:
    """The context of detail.html. ``table`` is the one that lists the subject."""
    name = table.get_object_display(subject)
    return {
        "page_title": name,
        "custom_breadcrumb": [(table, table.url(index))],
        "actions": table.render_row_actions(subject),
        "url": table.url(index),
        # Horizon's confirmation dialog takes this for HTML.
        "display": html.escape(name),
        "sections": sections,
    }


def record(subject: Any) -> Section:
    """Neutron's standard attributes."""
    return _("Record"), [
        (_("ID"), subject.id),
        (_("Project ID"), subject.project_id),
        (_("Created"), markup.moment(subject.created_at)),
        (_("Updated"), markup.moment(subject.updated_at)),
        (_("Revision"), str(subject.revision_number)),
    ]


class Detail(Page, HorizonTemplateView):
    template_name = "flowtap/detail.html"


class Dialog(Page, ModalFormView):
    template_name = "flowtap/form.html"

    def get_form_kwargs(self) -> dict[str, Any]:
        return {**super().get_form_kwargs(), **self.subjects()}

    def subjects(self) -> dict[str, Any]:
        """What the form is about, as its arguments."""
        return {}

    def get_success_url(self) -> str:
        """The page that the dialog lies on, unless the form is a page of its own."""
        under = is_ajax(self.request) and addresses.came_from(self.request)
        return under or self.parent_url()

    def parent_url(self) -> str:
        return self.url(self.index)

    def get_cancel_url(self) -> str:
        return self.get_success_url()

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return {
            **super().get_context_data(**kwargs),
            "submit_url": self.request.path,
            "modal_header": self.page_title,
        }

    def form_invalid(self, form: forms.Form) -> HttpResponse:
        # Horizon's would build another form first, with all its calls.
        return self.render_to_response(self.get_context_data(form=form))


class Live(Page):
    """The present content of the `markup.live` elements of some resources."""

    def cells(self, ids: list[str]) -> Mapping[str, Mapping[str, object]]:
        """By id and name. An id that is left out has been deleted."""
        raise NotImplementedError

    def get(self, request: HttpRequest, **kwargs: str) -> HttpResponse:
        ids = list(dict.fromkeys(request.GET.getlist("id")))[:LIVE_ROWS]
        found = self.cells(ids) if ids else {}
        return JsonResponse(
            {
                f"{id}:{name}": markup.joined(content)
                for id in ids
                for name, content in found.get(id, {"status": markup.deleted()}).items()
            },
            headers={"Cache-Control": "no-store"},
        )


def for_each(call: Callable[[str], _T], ids: list[str]) -> dict[str, _T]:
    with concurrent.futures.ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        return dict(zip(ids, pool.map(call, ids), strict=True))
