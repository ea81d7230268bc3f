"""The plugin's calls for ``/v2.0/flowtap-address-books``."""

from typing import Any

from flowtap.server import convergence, outbox
from flowtap.server.api import values
from flowtap.server.books import db, definition
from flowtap.server.books.db import View
from flowtap.server.db.news import News
from flowtap.server.edges import events
from flowtap.server.edges.changes import Cause


class BookCalls:
    def create_flowtap_address_book(
        self, context: Any, flowtap_address_book: dict[str, Any]
    ) -> View:
        request = flowtap_address_book[definition.RESOURCE_NAME]
        given = definition.amendment(request["sets"])
        return _announce(
            db.create(context, request["project_id"], request["owner"], given)
        )

    def update_flowtap_address_book(
        self, context: Any, id: str, flowtap_address_book: dict[str, Any]
    ) -> View:
        request = flowtap_address_book[definition.RESOURCE_NAME]
        given = definition.amendment(request.get("sets", {}))
        return _announce(db.update(context, id, given))

    def delete_flowtap_address_book(self, context: Any, id: str) -> None:
        db.delete(context, id)

    def get_flowtap_address_book(
        self, context: Any, id: str, fields: Any = None
    ) -> View:
        convergence.notice_silence()
        view: View = db.get(context, id, fields)
        return view

    def get_flowtap_address_books(
        self, context: Any, fields: Any = None, marker: str | None = None, **query: Any
    ) -> list[View]:
        values.check_filters(query.get("filters"))
        convergence.notice_silence()
        views: list[View] = db.search(context, marker, fields, **query)
        return views


def _announce(amended: db.Amended) -> View:
    outbox.send(News(books={amended.view["id"]}))
    events.note([(Cause.BOOK, amended.view["id"])])
    with convergence.left_to_sweep():
        convergence.catch_up(amended.sources)
    return amended.view
