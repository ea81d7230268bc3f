"""Find the guarded addresses whose rules some changes may have touched."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flowtap.model import edge
from flowtap.server.db.models import FlowTap
from flowtap.server.db.prepared import IDS, among
from flowtap.server.edges import territory
from flowtap.server.edges.changes import Cause
from flowtap.server.edges.territory import FIXED, PAIRS, Spot
from flowtap.server.neutron_private import (
    FloatingIP,
    GroupBinding,
    IPAllocation,
    PortForwarding,
    PortRow,
    SecurityGroupRule,
)

_NAMING: Any = sa.union(
    *(
        sa.select(SecurityGroupRule.security_group_id).where(remote.in_(IDS))
        for remote in (
            SecurityGroupRule.remote_group_id,
            SecurityGroupRule.remote_address_group_id,
        )
    )
)
_MEMBERS = sa.select(GroupBinding.port_id).where(
    GroupBinding.security_group_id.in_(IDS)
)
_READERS = sa.select(FlowTap.src_port_id).where(FlowTap.book_id.in_(IDS))
_OF_PORTS: Any = sa.union(
    FIXED.where(IPAllocation.port_id.in_(IDS)), PAIRS.where(PortRow.id.in_(IDS))
)
_OF_NETWORKS: Any = sa.union(
    FIXED.where(IPAllocation.network_id.in_(IDS)),
    PAIRS.where(PortRow.network_id.in_(IDS)),
)
_FLOATING: Any = sa.select(
    FloatingIP.floating_ip_address, FloatingIP.floating_network_id
)
# Each floating IP, and the spot to which it leads.
_LEADING: Any = sa.union(
    _FLOATING.add_columns(FloatingIP.fixed_ip_address, PortRow.network_id)
    .join(PortRow, PortRow.id == FloatingIP.fixed_port_id)
    .where(PortRow.network_id.in_(IDS)),
    _FLOATING.add_columns(PortForwarding.internal_ip_address, PortRow.network_id)
    .join(PortForwarding, PortForwarding.floatingip_id == FloatingIP.id)
    .join(PortRow, PortRow.id == PortForwarding.internal_neutron_port_id)
    .where(PortRow.network_id.in_(IDS)),
)


def touched(session: Session, external_id: str, changes: Iterable[Any]) -> set[Spot]:
    subjects: dict[str, set[str]] = defaultdict(set)
    for change in changes:
        subjects[change.cause].add(change.subject)

    def ask(query: Any, ids: Collection[str]) -> list[Any]:
        return list(session.execute(query, among(ids))) if ids else []

    groups = subjects[Cause.GROUP] | {
        id for (id,) in ask(_NAMING, subjects[Cause.REMOTE])
    }
    ports = [*ask(_MEMBERS, groups), *ask(_READERS, subjects[Cause.BOOK])]
    spots = territory.spots(
        [
            *(subject.split()[::-1] for subject in subjects[Cause.PLACE]),
            *ask(_OF_PORTS, subjects[Cause.PORT] | {id for (id,) in ports}),
            *ask(_FLOATING.where(FloatingIP.id.in_(IDS)), subjects[Cause.FLOATING_IP]),
        ]
    )
    wide = defaultdict(list)
    for spot in (spot for spot in spots if spot.prefix.num_addresses > 1):
        wide[spot.network_id, spot.prefix.version].append(spot.prefix)
    for spot in territory.spots(ask(_OF_NETWORKS, {id for id, _ in wide})):
        around = wide.get((spot.network_id, spot.prefix.version), ())
        if any(spot.prefix.overlaps(prefix) for prefix in around):
            spots.add(spot)
    leading = ask(_LEADING, {spot.network_id for spot in spots})
    spots |= territory.spots(
        r for r in leading if Spot(r[3], edge.network(r[2])) in spots
    )
    return territory.within(session, external_id, spots) if spots else set()
