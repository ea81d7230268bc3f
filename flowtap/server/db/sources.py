"""Questions about sources that take no lock, each in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap.model import sync
from flowtap.server.core.settle import has_source, share
from flowtap.server.db.models import (
    FlowTap,
    FlowTapChannel,
    FlowTapInvolvement,
    FlowTapPort,
    FlowTapProgress,
)
from flowtap.server.db.watches import CONTRACT_COLUMNS, terms_of
from flowtap.server.db.world import read_world

_INVOLVES = FlowTapInvolvement.src_port_id == FlowTapPort.port_id


def every(session: Session) -> set[str]:
    return set(session.scalars(sa.select(FlowTapPort.port_id)))


def touching(session: Session, port_ids: Collection[str]) -> set[str]:
    """Those of these ports that FlowTap knows, and the sources that send to them."""
    known = sa.select(FlowTapPort.port_id).where(FlowTapPort.port_id.in_(port_ids))
    senders = sa.select(FlowTapChannel.src_port_id).where(
        FlowTapChannel.dst_port_id.in_(port_ids)
    )
    return set(session.scalars(sa.union(known, senders)))


def generations(session: Session, hosts: Collection[str]) -> dict[str, int]:
    """Of the sources that involve these hosts."""
    query = (
        sa.select(FlowTapPort.port_id, FlowTapPort.generation)
        .join(FlowTapInvolvement, _INVOLVES)
        .where(FlowTapInvolvement.host.in_(hosts))
    )
    return {row.port_id: row.generation for row in session.execute(query)}


def stale(session: Session, port_ids: Collection[str]) -> set[str]:
    """Those whose ports or hosts are no longer as they were when last settled."""
    query = (
        sa.select(
            FlowTapPort.port_id, FlowTapPort.world_digest, FlowTapChannel.dst_port_id
        )
        .outerjoin(FlowTapChannel, FlowTapChannel.src_port_id == FlowTapPort.port_id)
        .where(FlowTapPort.port_id.in_(port_ids))
    )
    digests = {}
    ends: dict[str, set[str]] = defaultdict(set)
    for port_id, digest, dst_port_id in session.execute(query):
        digests[port_id] = digest
        ends[port_id] |= {port_id, dst_port_id or port_id}
    world = read_world(session, {id for ids in ends.values() for id in ids})
    return {id for id, digest in digests.items() if digest != world.digest(ends[id])}


def pull(session: Session, host: str, port_ids: Collection[str]) -> list[sync.Source]:
    stored = session.scalars(
        sa.select(FlowTapPort.source)
        .join(FlowTapInvolvement, _INVOLVES)
        .where(FlowTapInvolvement.host == host, FlowTapPort.port_id.in_(port_ids))
    )
    sources = [sync.decode(sync.Source, source) for source in stored]
    local = [source.port_id for source in sources if has_source(source, host)]
    contracts = defaultdict(list)
    for row in session.execute(
        sa.select(*CONTRACT_COLUMNS, FlowTapProgress.channel)
        .join(FlowTapProgress, FlowTapProgress.flowtap_id == FlowTap.id)
        .where(FlowTap.src_port_id.in_(local), FlowTap.admin_state_up == sa.true())
        .order_by(FlowTap.number)
    ):
        contracts[row.src_port_id].append(
            sync.Contract(row.id, row.number, row.channel, terms_of(row))
        )
    return [share(source, contracts[source.port_id], host) for source in sources]
