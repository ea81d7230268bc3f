"""What the panel's tables have in common, on top of Horizon's."""

import contextlib
import copy
from typing import Any

from django import shortcuts
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from horizon import messages, tables

from flowtap.dashboard import addresses, api, markup, mentions, paging


class Column(tables.Column):
    """Filled by its table's method ``show_NAME``."""

    def __init__(self, title: str, **options: Any) -> None:
        # The browser would sort only the present page, though it would look as if all
        # rows were sorted.
        super().__init__("", verbose_name=title, sortable=False, **options)
        # On a narrow screen, each cell shows its column's title.
        self.cell_attributes_getter = lambda data: {"data-title": title}

    def get_raw_data(self, datum: Any) -> Any:
        return getattr(self.table, f"show_{self.name}")(datum) or None


class Table(tables.DataTable):
    """One page of resources."""

    page = paging.Page()
    base_actions: dict[str, Any]

    def __init__(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        # Horizon shares actions among threads, though each points to one table.
        actions = type(self).base_actions
        self.base_actions = {name: copy.copy(each) for name, each in actions.items()}
        super().__init__(request, *args, **kwargs)

    def prepare(self, items: list[Any]) -> None:
        """Fetch, for all rows at once, what the cells need beside the items."""

    def fetch(self, id: str) -> Any:
        """A row that is not on the page."""
        raise NotImplementedError

    def url(self, name: str, *ids: str, **query: str) -> str:
        return addresses.of(self.request, name, *ids, **query)

    def get_object_display(self, datum: Any) -> str:
        return markup.name_of(datum)

    def marker_of(self, datum: Any) -> str:
        return str(datum.id)

    def has_prev_data(self) -> bool:
        return self.page.has_before

    def has_more_data(self) -> bool:
        return self.page.has_after

    def get_prev_pagination_string(self) -> str:
        return self._query("prev_marker", self.data[0])

    def get_pagination_string(self) -> str:
        return self._query("marker", self.data[-1])

    def _query(self, name: str, datum: Any) -> str:
        """Unlike Horizon's, it keeps the filters."""
        query = self.request.GET.copy()
        for old in ("marker", "prev_marker"):
            query.pop(old, None)
        query[name] = self.marker_of(datum)
        return str(query.urlencode())


class _Ruled:
    """An action that is shown to those whom its ``rule`` allows it."""

    rule: str
    table: Table

    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        owner = datum or self.table.kwargs.get("parent")
        return api.allowed(request, self.rule, owner.project_id if owner else None)


class Link(_Ruled, tables.LinkAction):
    """Leads to the page that ``url`` names, for the table's parent and the row."""

    def get_link_url(self, datum: Any = None) -> str:
        subjects = filter(None, (self.table.kwargs.get("parent"), datum))
        return self.table.url(self.url, *(subject.id for subject in subjects))


class Batch(_Ruled, tables.BatchAction):
    """Unlike Horizon's, it tells why it failed, and needs no row to be on the page."""

    #: Whether the resource, and so its own page, is gone afterwards.
    removes = False

    def act(self, table: Table, id: str) -> None:
        raise NotImplementedError

    def name_of(self, table: Table, datum: Any) -> str:
        return table.get_object_display(datum)

    def handle(
        self, table: Table, request: HttpRequest, obj_ids: list[str]
    ) -> HttpResponse:
        rows = {datum.id: datum for datum in table.data}
        done = []
        for id in obj_ids:
            name = id
            with contextlib.suppress(*api.FAILURES):
                name = self.name_of(table, rows.get(id) or table.fetch(id))
            try:
                self.act(table, id)
            except api.FAILURES as error:
                words = {"name": name, "cause": mentions.explain(request, error)}
                messages.error(request, _("%(name)s is unchanged: %(cause)s") % words)
            else:
                done.append(name)
        if done:
            words = {"done": self.action_past(len(done)), "names": ", ".join(done)}
            messages.success(request, _("%(done)s: %(names)s") % words)
        # A resource's own page sends its actions to the table that lists it.
        back = None if done and self.removes else addresses.came_from(request)
        return shortcuts.redirect(back or request.get_full_path())


class Switch(Batch):
    """Sets ``admin_state_up``, and is offered for the rows that it would change."""

    admin_state_up: bool

    def allowed(self, request: HttpRequest, datum: Any) -> bool:
        changes = datum is None or datum.admin_state_up != self.admin_state_up
        return changes and super().allowed(request, datum)


class Delete(Batch):
    name = "delete"
    icon = "trash"
    action_type = "danger"
    removes = True
