"""The status of shards and edges, which follows from what the shards last said."""

import datetime
from collections.abc import Sequence

from oslo_utils import timeutils

from flowtap.model.contract import Status
from flowtap.server.core.status import UNCONFIRMED, Standing
from flowtap.server.edges.models import FlowTapEdge as Edge
from flowtap.server.edges.models import FlowTapShard as Shard

_SILENCE = datetime.timedelta(seconds=15)


def is_silent(shard: Shard) -> bool:
    return bool(shard.seen_at < timeutils.utcnow() - _SILENCE)


def of_shard(shard: Shard, edge: Edge) -> Status:
    if is_silent(shard):
        return Status.DOWN
    return Status.ACTIVE if shard.mode == edge.mode else Status.BUILD


def of_edge(edge: Edge, shards: Sequence[Shard]) -> Standing:
    """It names no host, since projects see it too."""
    found = [of_shard(shard, edge) for shard in shards if not shard.drained]
    if not found:
        return Status.DOWN, "The edge has no shard."
    if silent := found.count(Status.DOWN):
        return Status.DOWN, f"{silent} of the edge's {len(found)} shards are silent."
    if Status.BUILD in found:
        return UNCONFIRMED
    return Status.ACTIVE, ""
