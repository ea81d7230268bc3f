"""The plugin's calls for edges, their shards and their addresses."""

from typing import Any, NoReturn

import msgspec

from flowtap.edge_sync import HITTERS_IN_A_REPORT, Call
from flowtap.server import convergence, errors
from flowtap.server.api import values
from flowtap.server.db.listing import View
from flowtap.server.edges import addresses, blocks, db, export, feed, shards
from flowtap.server.edges.definition import EDGES, SHARDS
from flowtap.server.edges.models import FlowTapEdge as Edge
from flowtap.server.edges.models import FlowTapShard as Shard
from flowtap.server.neutron_private import access

_COUNTS = range(1, HITTERS_IN_A_REPORT + 1)


def _search(context: Any, model: Any, query: dict[str, Any]) -> list[View]:
    values.check_filters(query.get("filters"))
    views: list[View]
    views = db.search(
        context, model, query.pop("marker", None), **query | {"fields": None}
    )
    return views


def _review_blocks() -> None:
    with convergence.left_to_sweep():
        blocks.review()


class EdgeCalls:
    def create_flowtap_edge(self, context: Any, flowtap_edge: dict[str, Any]) -> View:
        view: View = db.create(context, values.given(flowtap_edge[EDGES.RESOURCE_NAME]))
        _review_blocks()
        return view

    def update_flowtap_edge(
        self, context: Any, id: str, flowtap_edge: dict[str, Any]
    ) -> View:
        view: View = db.update(
            context, id, values.given(flowtap_edge[EDGES.RESOURCE_NAME])
        )
        _review_blocks()
        return view

    def delete_flowtap_edge(self, context: Any, id: str) -> None:
        db.delete(context, Edge, id)
        _review_blocks()

    def get_flowtap_edge(self, context: Any, id: str, fields: Any = None) -> View:
        view: View = db.get(context, Edge, id)
        return view

    def get_flowtap_edges(self, context: Any, **query: Any) -> list[View]:
        return _search(context, Edge, query)

    def export_edge(self, context: Any, id: str, body: Any) -> View:
        access.enforce(context, "export_flowtap_edge", {})
        count = values.record("the body", body, ("count",))["count"]
        return {
            "rules": export.heaviest(
                context, id, values.integer("count", _COUNTS)(count)
            )
        }

    def create_flowtap_edge_shard(self, context: Any, *_: Any, **body: Any) -> NoReturn:
        reason = "a shard adds itself when flowtap-edge starts."
        raise errors.FlowTapInvalid(attribute=SHARDS.RESOURCE_NAME, reason=reason)

    def update_flowtap_edge_shard(
        self, context: Any, id: str, flowtap_edge_shard: dict[str, Any]
    ) -> View:
        drained = flowtap_edge_shard[SHARDS.RESOURCE_NAME].get("drained")
        view: View = db.drain(context, id, drained)
        _review_blocks()
        return view

    def delete_flowtap_edge_shard(self, context: Any, id: str) -> None:
        db.delete(context, Shard, id)
        _review_blocks()

    def get_flowtap_edge_shard(self, context: Any, id: str, fields: Any = None) -> View:
        view: View = db.get(context, Shard, id)
        return view

    def get_flowtap_edge_shards(self, context: Any, **query: Any) -> list[View]:
        return _search(context, Shard, query)

    def get_flowtap_edge_addresses(
        self,
        context: Any,
        filters: dict[str, list[Any]] | None = None,
        limit: int | None = None,
        marker: str | None = None,
        page_reverse: bool = False,
        **query: Any,
    ) -> list[View]:
        filters = dict(filters or {})
        values.check_filters({**filters, "marker": [marker]})
        if "tenant_id" in filters:
            filters.setdefault("project_id", filters["tenant_id"])
        if not context.is_admin:
            asked = filters.get("project_id", [context.project_id])
            filters["project_id"] = [id for id in asked if id == context.project_id]
        backwards = bool(limit and page_reverse)
        rises = all(up for _, up in query.get("sorts") or ()) != backwards
        views: list[View] = convergence.read(
            addresses.search, filters, marker, rises, limit
        )
        return views[::-1] if backwards else views

    def get_flowtap_edge_address(self, context: Any, *_: Any, **body: Any) -> NoReturn:
        reason = "addresses can only be listed. Name one with ?address=."
        raise errors.FlowTapInvalid(attribute="flowtap_edge_address", reason=reason)

    create_flowtap_edge_address = get_flowtap_edge_address
    update_flowtap_edge_address = delete_flowtap_edge_address = get_flowtap_edge_address

    def hear_shard(self, context: Any, body: Any) -> Any:
        access.enforce(context, "call_as_flowtap_edge", {})
        try:
            call = msgspec.convert(body, Call)
        except msgspec.ValidationError as error:
            raise errors.FlowTapInvalid(
                attribute="the body", reason=f"{error}."
            ) from None
        heard = shards.hear(context, call)
        if heard.bears_on_blocks:
            _review_blocks()
        answer = convergence.read(
            feed.answer, call, heard.edge, heard.shard_id, heard.session
        )
        return msgspec.to_builtins(answer)
