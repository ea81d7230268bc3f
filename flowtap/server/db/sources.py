"""Questions about sources that take no lock, each in a fixed number of queries."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.orm import Session

from flowtap.model import sync
from flowtap.server.core import offers
from flowtap.server.core.settle import has_source, share
from flowtap.server.db.models import (
    FlowTap,
    FlowTapChannel,
    FlowTapInvolvement,
    FlowTapPort,
    FlowTapProgress,
)
from flowtap.server.db.monitor_models import FlowTapMember
from flowtap.server.db.rosters import read_rosters
from flowtap.server.db.watches import CONTRACT_COLUMNS, offers_of, terms_of
from flowtap.server.db.world import read_world

_INVOLVES = FlowTapInvolvement.src_port_id == FlowTapPort.port_id


def every(session: Session) -> set[str]:
    return set(session.scalars(sa.select(FlowTapPort.port_id)))


def touching(session: Session, port_ids: Collection[str]) -> set[str]:
    """Those of these ports that FlowTap knows, and the sources that depend on them."""
    known = sa.select(FlowTapPort.port_id).where(FlowTapPort.port_id.in_(port_ids))
    senders = sa.select(FlowTapChannel.src_port_id).where(
        FlowTapChannel.dst_port_id.in_(port_ids)
    )
    first_arms = sa.select(FlowTapMember.port_id).where(
        FlowTapMember.return_port_id.in_(port_ids)
    )
    return set(session.scalars(sa.union(known, senders, first_arms)))


def nearest(
    session: Session, monitor_id: str, port_ids: Collection[str], most: int
) -> set[str]:
    """A monitor's sources that involve these ports' nodes, and ``most`` others."""
    query = sa.select(FlowTap.src_port_id).filter_by(monitor_id=monitor_id).distinct()
    theirs = orm.aliased(FlowTapInvolvement)
    near = (
        query.join(
            FlowTapInvolvement, FlowTapInvolvement.src_port_id == FlowTap.src_port_id
        )
        .join(theirs, theirs.host == FlowTapInvolvement.host)
        .where(theirs.src_port_id.in_(port_ids))
    )
    return {*session.scalars(near), *session.scalars(query.limit(most))}


def generations(session: Session, hosts: Collection[str]) -> dict[str, int]:
    """Of the sources that involve these hosts."""
    query = (
        sa.select(FlowTapPort.port_id, FlowTapPort.generation)
        .join(FlowTapInvolvement, _INVOLVES)
        .where(FlowTapInvolvement.host.in_(hosts))
    )
    return {row.port_id: row.generation for row in session.execute(query)}


def stale(session: Session, port_ids: Collection[str]) -> set[str]:
    """Those whose ports, hosts or members are not as they were when last settled."""
    port, channel = FlowTapPort, FlowTapChannel
    query = (
        sa.select(
            *(port.port_id, port.world_digest, FlowTapMember.return_port_id),
            # Decoded below, once for a source and not for each of its channels.
            sa.type_coerce(port.offers, sa.Text).label("offers"),
            *(channel.dst_port_id, channel.member_id, channel.provider),
        )
        .select_from(port)
        .outerjoin(channel, channel.src_port_id == port.port_id)
        .outerjoin(FlowTapMember, FlowTapMember.port_id == port.port_id)
        .where(port.port_id.in_(port_ids))
    )
    rows, seats = {}, defaultdict(set)
    ends: dict[str, set[str]] = defaultdict(set)
    for row in session.execute(query):
        rows[row.port_id] = row
        ends[row.port_id] |= {row.port_id, row.dst_port_id, row.return_port_id} - {None}
        if row.member_id:
            seats[row.port_id].add((row.member_id, row.provider))
    offered = {id: offers_of(json.loads(r.offers or "[]")) for id, r in rows.items()}
    monitor_ids = {offer.monitor.id for each in offered.values() for offer in each}
    world = replace(
        read_world(session, {id for ids in ends.values() for id in ids}),
        monitors=read_rosters(session, monitor_ids),
    )
    return {
        id
        for id, row in rows.items()
        if row.world_digest
        != offers.outlook(id, ends[id], offered[id], seats[id], world)
    }


def pull(session: Session, host: str, port_ids: Collection[str]) -> list[sync.Source]:
    stored = session.execute(
        sa.select(FlowTapPort.source, FlowTapPort.offers)
        .join(FlowTapInvolvement, _INVOLVES)
        .where(FlowTapInvolvement.host == host, FlowTapPort.port_id.in_(port_ids))
    )
    sources = [(sync.decode(sync.Source, row.source), row.offers) for row in stored]
    local = [source.port_id for source, _ in sources if has_source(source, host)]
    bare, monitored = defaultdict(list), defaultdict(list)
    for row in session.execute(
        sa.select(
            *CONTRACT_COLUMNS,
            FlowTapProgress.channel,
            FlowTapProgress.monitor_id.label("monitor_in_use"),
            FlowTapProgress.member_id.label("preferred"),
        )
        .join(FlowTapProgress, FlowTapProgress.flowtap_id == FlowTap.id)
        .where(FlowTap.src_port_id.in_(local), FlowTap.admin_state_up == sa.true())
        .order_by(FlowTap.number)
    ):
        contract = sync.Contract(
            row.id, row.number, row.channel, terms_of(row), row.preferred
        )
        if row.monitor_in_use:
            monitored[row.src_port_id, row.monitor_in_use, row.provider].append(
                contract
            )
        else:
            bare[row.src_port_id].append(contract)
    shares = []
    for source, offered in sources:
        id = source.port_id
        monitors = (
            replace(offer.monitor, contracts=tuple(monitored[id, *offer.key]))
            for offer in offers_of(offered)
        )
        shares.append(share(source, bare[id], host, monitors))
    return shares
