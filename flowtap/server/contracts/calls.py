"""The plugin's methods for contracts."""

from collections.abc import Callable
from typing import Any, TypeVar

from neutron_lib.db import api as db_api

from flowtap.model.contract import Action, Status
from flowtap.server import convergence, errors
from flowtap.server.api import values
from flowtap.server.captures import db as captures
from flowtap.server.contracts import counters, definition, expiry, objects
from flowtap.server.contracts import db as contracts_db
from flowtap.server.contracts.db import View
from flowtap.server.db.news import News
from flowtap.server.edges import blocks
from flowtap.server.neutron_private import access

_T = TypeVar("_T")
_FOR_POLICY = [
    name
    for name in (*definition.ATTRIBUTES, "tenant_id")
    if not name.startswith("rules")
]


class ContractCalls:
    def create_flowtap(self, context: Any, flowtap: dict[str, Any]) -> View:
        return self.create_flowtap_bulk(context, {"flowtaps": [flowtap]})[0]

    def create_flowtap_bulk(self, context: Any, flowtaps: dict[str, Any]) -> list[View]:
        requests = [_request(item) for item in flowtaps["flowtaps"]]
        views: list[View] = _write(lambda: contracts_db.create(context, requests))
        _recheck(views)
        return views

    def update_flowtap(self, context: Any, id: str, flowtap: dict[str, Any]) -> View:
        request = _request(flowtap)
        view: View = _write(lambda: contracts_db.update(context, id, request))
        _recheck([view])
        return view

    def delete_flowtap(self, context: Any, id: str) -> None:
        convergence.announce(contracts_db.delete(context, id))

    @db_api.retry_if_session_inactive()
    def get_flowtap(
        self, context: Any, id: str, fields: list[str] | None = None
    ) -> View:
        # Also here, so that status is true even if only the API is running.
        convergence.notice_silence()
        with db_api.CONTEXT_READER.using(context) as session:
            return objects.views(session, [objects.find(context, id)], fields)[0]

    @db_api.retry_if_session_inactive()
    def get_flowtaps(
        self,
        context: Any,
        filters: dict[str, list[Any]] | None = None,
        fields: list[str] | None = None,
        sorts: list[tuple[str, bool]] | None = None,
        limit: int | None = None,
        marker: str | None = None,
        page_reverse: bool = False,
    ) -> list[View]:
        filters = filters or {}
        values.check_filters(filters)
        if "member_id" in filters:
            own = {"project_id": context.project_id}
            access.enforce(context, "get_flowtap:member_id", own)
        convergence.notice_silence()
        with db_api.CONTEXT_READER.using(context) as session:
            found = objects.search(
                context,
                marker,
                filters=filters,
                sorts=sorts,
                limit=limit,
                page_reverse=page_reverse,
            )
            return objects.views(session, found, fields)

    def stats(self, context: Any, id: str) -> dict[str, Any]:
        contract = self._permitted(context, id, "get_flowtap_stats")
        return {"stats": counters.totals(context, contract["id"])}

    def captured_frames(self, context: Any, id: str, body: Any) -> dict[str, Any]:
        contract = self._permitted(context, id, "get_flowtap_frames")
        after = values.record("the body", body, ("after",))["after"]
        after = values.integer("after", range(2**53))(after)
        standing = {name: contract[name] for name in ("status", "status_detail")}
        return {**standing, **captures.read(context, contract["id"], after)}

    def _permitted(self, context: Any, id: str, rule: str) -> View:
        """Neutron applies no policy to the routes beneath a resource."""
        contract: View = self.get_flowtap(context, id, _FOR_POLICY)
        if not access.check(context, "get_flowtap", contract):
            raise errors.FlowTapNotFound(id=id)
        access.enforce(context, rule, contract)
        return contract


def _request(body: dict[str, Any]) -> dict[str, Any]:
    request = values.given(body[definition.RESOURCE_NAME])
    values.tags(request.get("tags", []))
    return expiry.as_time(request)


def _write(transaction: Callable[[], tuple[_T, News]]) -> _T:
    reclaimed = set()
    while True:
        try:
            result, news = transaction()
        except errors.FlowTapVlansExhausted as full:
            if full.port_id in reclaimed:
                raise
            reclaimed.add(full.port_id)
            convergence.reclaim_vlans(full.port_id)
        else:
            convergence.announce(news)
            return result


def _recheck(views: list[View]) -> None:
    """A port that changed during the transaction raised its event too early.

    A contract in BUILD awaits a report, and taking that reads its ports again.
    """
    at_rest = [view for view in views if view["status"] != Status.BUILD]
    with convergence.left_to_sweep():
        convergence.catch_up(contracts_db.ports_of(at_rest))
        # With no edge in front of the port, no report would come.
        if any(view["action"] == Action.BLOCK for view in views):
            blocks.review()
