"""Questions about sources that take no lock, each in a fixed number of queries."""

import functools
import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.orm import Session

from flowtap import sync
from flowtap.model.contract import SENDING, Action, Terms
from flowtap.server.core import offers
from flowtap.server.core.settle import share
from flowtap.server.db import addressing
from flowtap.server.db.models import (
    ISOLATES,
    FlowTap,
    FlowTapChannel,
    FlowTapInvolvement,
    FlowTapPort,
    FlowTapProgress,
)
from flowtap.server.db.prepared import HOST, IDS, among
from flowtap.server.db.watches import TERM_COLUMNS, offers_of
from flowtap.server.db.world import read_world
from flowtap.server.leases import db as leases_db
from flowtap.server.monitors.models import FlowTapMember
from flowtap.server.monitors.rosters import read_rosters
from flowtap.server.neutron_private import SubPort, Trunk

_ONLY_FOR_MONITORS = ("requests", "integrity", "linger", "unseen")
_INVOLVES = FlowTapInvolvement.src_port_id == FlowTapPort.port_id
_TOUCHING: Any = sa.union(
    sa.select(FlowTapPort.port_id).where(FlowTapPort.port_id.in_(IDS)),
    sa.select(FlowTapChannel.src_port_id).where(FlowTapChannel.dst_port_id.in_(IDS)),
    sa.select(FlowTapMember.port_id).where(FlowTapMember.return_port_id.in_(IDS)),
    # Under OVN a subport is wherever its parent is.
    sa.select(FlowTapPort.port_id)
    .join(SubPort, SubPort.port_id == FlowTapPort.port_id)
    .join(Trunk, Trunk.id == SubPort.trunk_id)
    .where(Trunk.port_id.in_(IDS)),
)
_SETTLED = (
    sa.select(
        *(FlowTapPort.port_id, FlowTapPort.world_digest, FlowTapMember.return_port_id),
        sa.exists()
        .where(FlowTap.src_port_id == FlowTapPort.port_id, ISOLATES)
        .label("is_isolated"),
        # Decoded later, once for a source and not for each of its channels.
        sa.type_coerce(FlowTapPort.offers, sa.Text).label("offers"),
        *(
            FlowTapChannel.dst_port_id,
            FlowTapChannel.member_id,
            FlowTapChannel.provider,
        ),
    )
    .select_from(FlowTapPort)
    .outerjoin(FlowTapChannel, FlowTapChannel.src_port_id == FlowTapPort.port_id)
    .outerjoin(FlowTapMember, FlowTapMember.port_id == FlowTapPort.port_id)
    .where(FlowTapPort.port_id.in_(IDS))
)
_INVOLVING = (
    sa.select(FlowTapPort.source, FlowTapPort.offers)
    .join(FlowTapInvolvement, _INVOLVES)
    .where(FlowTapInvolvement.host == HOST, FlowTapPort.port_id.in_(IDS))
)
_ENABLED = (
    sa.select(
        *(FlowTap.id, FlowTap.number, FlowTap.src_port_id, *TERM_COLUMNS),
        sa.type_coerce(
            sa.case((ISOLATES | leases_db.HAS_NAMES, FlowTap.rules)), sa.Text
        ).label("rules"),
        ISOLATES.label("isolates"),
        leases_db.HAS_NAMES.label("has_names"),
        FlowTap.book_id,
        FlowTapProgress.channel,
        FlowTapProgress.monitor_id.label("monitor_in_use"),
        FlowTapProgress.member_id.label("preferred"),
    )
    .join(FlowTapProgress, FlowTapProgress.flowtap_id == FlowTap.id)
    .where(FlowTap.src_port_id.in_(IDS), FlowTap.admin_state_up == sa.true())
    .order_by(FlowTap.number)
)


def after(session: Session, last: str, most: int) -> list[str]:
    """The next sources, in the order of their ids."""
    query = sa.select(FlowTapPort.port_id).where(FlowTapPort.port_id > last)
    return list(session.scalars(query.order_by(FlowTapPort.port_id).limit(most)))


def touching(session: Session, port_ids: Collection[str]) -> set[str]:
    """Those of these ports that FlowTap knows, and the sources that depend on them."""
    return set(session.scalars(_TOUCHING, among(port_ids)))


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
    rows, seats = {}, defaultdict(set)
    ends: dict[str, set[str]] = defaultdict(set)
    for row in session.execute(_SETTLED, among(port_ids)):
        rows[row.port_id] = row
        ends[row.port_id] |= {row.port_id, row.dst_port_id, row.return_port_id} - {None}
        if row.member_id:
            seats[row.port_id].add((row.member_id, row.provider))
    offered = {id: offers_of(json.loads(r.offers or "[]")) for id, r in rows.items()}
    monitor_ids = {offer.monitor.id for each in offered.values() for offer in each}
    world = read_world(session, {id for ids in ends.values() for id in ids})
    isolated = [
        p for id, p in world.ports.items() if id in rows and rows[id].is_isolated
    ]
    world = replace(
        world,
        monitors=read_rosters(session, monitor_ids),
        addressing=addressing.read(session, isolated),
    )
    return {
        id
        for id, row in rows.items()
        if row.world_digest
        != offers.outlook(id, ends[id], offered[id], seats[id], world)
    }


def pull_if_settled(
    session: Session, host: str, port_ids: Collection[str]
) -> list[sync.Source] | None:
    """The sources that are `touching` these ports, or None if one is `stale`."""
    if not (affected := touching(session, port_ids)):
        return []
    return None if stale(session, affected) else pull(session, host, affected)


def pull(session: Session, host: str, port_ids: Collection[str]) -> list[sync.Source]:
    stored = session.execute(_INVOLVING, among(port_ids, host=host))
    sources = [(sync.decode(sync.Source, row.source), row.offers) for row in stored]
    local = [source.port_id for source, _ in sources if source.is_on(host)]
    bare, monitored = defaultdict(list), defaultdict(list)
    isolations, captures = defaultdict(list), defaultdict(list)
    lookups: dict[str, dict[str, str]] = defaultdict(dict)
    for row in session.execute(_ENABLED, among(local)):
        contract = sync.Contract(
            row.id, row.number, row.channel, Terms.of(row), row.preferred
        )
        if row.has_names:
            lookups[row.src_port_id][row.id] = _for_the_switch(row.rules)
        if row.isolates and row.rules:
            isolation = sync.Isolation(
                contract, _for_the_switch(row.rules), row.book_id
            )
            isolations[row.src_port_id].append(isolation)
        if row.monitor_in_use:
            monitored[row.src_port_id, row.monitor_in_use, row.provider].append(
                contract
            )
        elif row.action in SENDING:
            bare[row.src_port_id].append(contract)
        elif row.action == Action.CAPTURE:
            captures[row.src_port_id].append(contract)
    shares, leases = [], leases_db.read(session, list(lookups))
    for source, offered in sources:
        id = source.port_id
        if id in captures:
            source = replace(source, captures=tuple(captures[id]))
        if id in lookups:
            source = replace(source, lookups=lookups[id], leases=tuple(leases[id]))
        monitors = (
            replace(
                offer.monitor,
                contracts=tuple(monitored[id, *offer.key]),
                has_rules=offer.has_rules,
            )
            for offer in offers_of(offered)
        )
        shares.append(share(source, bare[id], host, monitors, isolations[id]))
    return shares


@functools.lru_cache(maxsize=64)
def _for_the_switch(text: str) -> str:
    """The same for the replicas of a service, which then share their flows."""
    kept = {k: v for k, v in json.loads(text).items() if k not in _ONLY_FOR_MONITORS}
    return json.dumps(kept, sort_keys=True, separators=(",", ":"))
