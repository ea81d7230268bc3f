"""Read and write edges and their shards, for operators."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from oslo_db import exception as db_exc
from oslo_utils import uuidutils
from sqlalchemy.orm import Session

from flowtap.server import errors
from flowtap.server.db import listing
from flowtap.server.db.listing import View
from flowtap.server.edges import definition, standing
from flowtap.server.edges.models import FlowTapEdge as Edge
from flowtap.server.edges.models import FlowTapShard as Shard
from flowtap.server.neutron_private import ExternalNetwork

_EDITABLE = ("name", "mode", "failure_mode")
_KINDS: dict[Any, tuple[Any, Any]] = {
    Edge: (definition.EDGES, errors.FlowTapEdgeNotFound),
    Shard: (definition.SHARDS, errors.FlowTapShardNotFound),
}


def shards_of(session: Session, edge_id: Any) -> list[Shard]:
    return list(session.scalars(sa.select(Shard).filter_by(edge_id=edge_id)))


def find(context: Any, model: Any, id: str) -> Any:
    return listing.find(context, model, id, _KINDS[model][1])


@db_api.retry_if_session_inactive()
def get(context: Any, model: Any, id: str) -> View:
    with db_api.CONTEXT_READER.using(context) as session:
        return _view(session, find(context, model, id))


@db_api.retry_if_session_inactive()
def search(context: Any, model: Any, marker: str | None, **query: Any) -> list[View]:
    with db_api.CONTEXT_READER.using(context) as session:
        after = find(context, model, marker) if marker else None
        rows = model_query.get_collection(
            context, model, None, marker_obj=after, **query
        )
        return [_view(session, row) for row in rows]


@db_api.retry_if_session_inactive()
def create(context: Any, request: Mapping[str, Any]) -> View:
    network_id = request["network_id"]
    with db_api.CONTEXT_WRITER.using(context) as session:
        if session.get(ExternalNetwork, network_id) is None:
            reason = f"{network_id} is not an external network."
            raise errors.FlowTapInvalid(attribute="network_id", reason=reason)
        given = {
            name: request[name] for name in ("project_id", "network_id", *_EDITABLE)
        }
        session.add(row := Edge(id=uuidutils.generate_uuid(), **given))
        try:
            session.flush()
        except db_exc.DBDuplicateEntry:
            reason = f"Network {network_id} has an edge already. Add a shard to that."
            raise errors.FlowTapConflict(reason=reason) from None
        return _view(session, row)


@db_api.retry_if_session_inactive()
def update(context: Any, id: str, request: Mapping[str, Any]) -> View:
    with db_api.CONTEXT_WRITER.using(context) as session:
        row = find(context, Edge, id)
        row.update({name: request[name] for name in _EDITABLE if name in request})
        return _view(session, row)


@db_api.retry_if_session_inactive()
def drain(context: Any, id: str, drained: bool | None) -> View:
    with db_api.CONTEXT_WRITER.using(context) as session:
        row = find(context, Shard, id)
        query = sa.select(Shard).filter_by(edge_id=row.edge_id, drained=False)
        others = (s for s in session.scalars(query.with_for_update()) if s is not row)
        is_last = not any(s.is_ready and not standing.is_silent(s) for s in others)
        if drained and is_last and not (row.drained or standing.is_silent(row)):
            raise errors.FlowTapConflict(
                reason=f"{row.host} is the edge's last working shard, without which no "
                "traffic would reach the cloud. Add another first."
            )
        row.drained = row.drained if drained is None else drained
        return _view(session, row)


@db_api.retry_if_session_inactive()
def delete(context: Any, model: Any, id: str) -> None:
    with db_api.CONTEXT_WRITER.using(context) as session:
        row = find(context, model, id)
        if model is Shard and not standing.is_silent(row):
            raise errors.FlowTapConflict(
                reason=f"Shard {row.host} is running, and would come back. Drain and "
                "stop it first."
            )
        session.delete(row)


def _view(session: Session, row: Any) -> View:
    shown = [name for name in _KINDS[type(row)][0].ATTRIBUTES if hasattr(row, name)]
    view = listing.view(row, shown, None)
    if isinstance(row, Shard):
        edge = session.get_one(Edge, row.edge_id)
        return view | {"status": standing.of_shard(row, edge).value}
    status, detail = standing.of_edge(row, shards_of(session, row.id))
    return view | {"status": status.value, "status_detail": detail}
