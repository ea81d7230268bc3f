"""The plugin's calls for ``/v2.0/flowtap-log-queries``."""

from typing import Any, NoReturn

from flowtap.server import convergence, errors
from flowtap.server.db.listing import View
from flowtap.server.logs import db, definition
from flowtap.server.monitors.calls import permitted


class LogCalls:
    def create_flowtap_log_query(
        self, context: Any, flowtap_log_query: dict[str, Any]
    ) -> View:
        view: View = db.create(context, flowtap_log_query[definition.RESOURCE_NAME])
        return view

    def get_flowtap_log_query(self, context: Any, id: str, fields: Any = None) -> View:
        view: View = db.get(context, id)
        return view

    def get_flowtap_log_queries(self, context: Any, *_: Any, **query: Any) -> NoReturn:
        raise errors.FlowTapInvalid(
            attribute=definition.RESOURCE_NAME,
            reason="a query can only be created and then shown, and ends by itself.",
        )

    update_flowtap_log_query = delete_flowtap_log_query = get_flowtap_log_queries

    def exchange_log_pages(
        self, context: Any, monitor_id: str, id: str, body: Any
    ) -> View:
        member = permitted(context, monitor_id, id, "answer_flowtap_log_query")
        if pages := definition.pages(body):
            db.answer(context, member["id"], pages)
        return {"queries": convergence.read(db.unanswered, member["id"])}
