"""Find what lies behind guarded addresses, and so their rules."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib.plugins import constants as plugins
from neutron_lib.plugins import directory
from sqlalchemy.orm import Session

from flowtap.model import edge
from flowtap.model.rules import Network
from flowtap.model.rules.books import spelt
from flowtap.server.core.exposure import Exposure, Forwarding, Place, Receiver, rules_of
from flowtap.server.db.prepared import IDS, among
from flowtap.server.edges import receivers, territory
from flowtap.server.edges.territory import Spot
from flowtap.server.neutron_private import (
    ConntrackHelper,
    IPAllocation,
    PortBinding,
    PortForwarding,
    PortRow,
    PortSecurityBinding,
)

_FORWARDINGS = sa.select(PortForwarding.__table__).where(
    PortForwarding.floatingip_id.in_(IDS)
)
_HELPERS = sa.select(ConntrackHelper.router_id).where(
    ConntrackHelper.router_id.in_(IDS)
)
_NETWORKS: Any = sa.select(PortRow.id, PortRow.network_id).where(PortRow.id.in_(IDS))
_PAIRS = territory.PAIRS.add_columns(PortRow.id, PortRow.project_id).where(
    PortRow.network_id.in_(IDS)
)
_UNSECURED: Any = (
    sa.select(PortRow.network_id, sa.func.min(PortRow.id))
    .join(PortSecurityBinding, PortSecurityBinding.port_id == PortRow.id)
    .join(PortBinding, PortBinding.port_id == PortRow.id)
    .where(PortRow.network_id.in_(IDS), PortBinding.host != "")
    .where(PortSecurityBinding.port_security_enabled == sa.false())
    .where(~PortRow.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX))
    .group_by(PortRow.network_id)
)


class Finding(NamedTuple):
    project_id: str
    rules: list[edge.Rule]


class _Inside:
    """The ports that may answer at some addresses, each given with its own port."""

    def __init__(
        self,
        session: Session,
        spots: Collection[Spot],
        owned: Collection[tuple[str, str]],
    ) -> None:
        ids = {port_id for port_id, _ in owned}
        self._networks: dict[str, str] = dict(
            session.execute(_NETWORKS, among(ids)).tuples().all()
        )
        network_ids = among({*self._networks.values(), *(s.network_id for s in spots)})
        self._pairs: dict[Spot, list[Any]] = defaultdict(list)
        self._lengths: dict[tuple[str, int], set[int]] = defaultdict(set)
        for row in session.execute(_PAIRS, network_ids):
            prefix = edge.network(row.ip_address)
            self._pairs[Spot(row.network_id, prefix)].append(row)
            self._lengths[row.network_id, prefix.version].add(prefix.prefixlen)
        self._unsecured: dict[str, str] = dict(
            session.execute(_UNSECURED, network_ids).tuples().all()
        )
        for spot in (*spots, *(self.spot(*each) for each in owned)):
            ids.update(row.id for row in self.holders(spot))
        self._ports = receivers.read(session, ids)

    def spot(self, port_id: str, address: str) -> Spot:
        return Spot(self._networks[port_id], edge.network(address))

    def holders(self, spot: Spot) -> list[Any]:
        """The ports that have it in an allowed address pair."""
        network_id, prefix = spot
        lengths = self._lengths.get((network_id, prefix.version), ())
        around = (
            prefix.supernet(new_prefix=n) for n in lengths if n <= prefix.prefixlen
        )
        found = (
            row for p in around for row in self._pairs.get(Spot(network_id, p), ())
        )
        return sorted(found, key=lambda row: row.id)

    def place(self, spot: Spot, port_id: str | None = None) -> Place:
        owner = self._ports[port_id] if port_id else None
        others = [
            self._ports[row.id] for row in self.holders(spot) if row.id != port_id
        ]
        if (
            owner
            and not owner.is_bound
            and (id := self._unsecured.get(spot.network_id))
        ):
            # It stands for all such ports, so its own contracts do not count.
            others.append(Receiver(id, unfiltered=receivers.UNSECURED))
        return Place(owner, tuple(others))

    def at(self, port_id: str, address: str) -> Place:
        return self.place(self.spot(port_id, address), port_id)

    def is_paired(self, spot: Spot) -> bool:
        """Whether it needs a record of its own, and not only its wider pair's."""
        return spot in self._pairs or spot.prefix.num_addresses > 1


def survey(
    session: Session, external_id: str, spots: Collection[Spot]
) -> dict[Network, Finding]:
    """Those of these guarded spots that are nobody's are left out."""
    if not spots:
        return {}
    texts = [spelt(spot.prefix) for spot in spots]
    query = territory.allocations(external_id).where(IPAllocation.ip_address.in_(texts))
    rows = session.execute(query).all()
    forwardings = defaultdict(list)
    for one in session.execute(_FORWARDINGS, among({row.floating_id for row in rows})):
        forwardings[one.floatingip_id].append(one)
    helped = set(session.scalars(_HELPERS, among({row.router_id for row in rows})))
    owned = {end for row in rows if (end := _end(row))}
    owned |= {_inner(one) for some in forwardings.values() for one in some}
    inside = _Inside(session, spots, owned)

    found: dict[Network, tuple[str, Exposure]] = {}
    for spot in filter(inside.is_paired, spots):
        if holders := inside.holders(spot):
            found[spot.prefix] = holders[0].project_id, Exposure((inside.place(spot),))
    for row in rows:
        prefix, end = edge.network(row.ip_address), _end(row)
        places = [inside.at(*end)] if end else []
        if row.floating_id:
            places.append(inside.place(Spot(row.network_id, prefix)))
        forwarded = (_forwarding(one, inside) for one in forwardings[row.floating_id])
        exposure = Exposure(tuple(places), tuple(forwarded), row.router_id in helped)
        found[prefix] = row.project_id or "", exposure
    has_vpn = directory.get_plugin(plugins.VPN) is not None
    return {
        prefix: Finding(project_id, rules_of(exposure, prefix.version, has_vpn))
        for prefix, (project_id, exposure) in found.items()
    }


def _end(row: Any) -> tuple[str, str] | None:
    """The port and the address at which a packet arrives."""
    if not row.floating_id:
        return row.port_id, row.ip_address
    return (row.fixed_port_id, row.fixed_ip_address) if row.fixed_port_id else None


def _inner(row: Any) -> tuple[str, str]:
    return row.internal_neutron_port_id, row.internal_ip_address


def _forwarding(row: Any, inside: _Inside) -> Forwarding:
    return Forwarding(
        row.protocol,
        range(row.external_port_start, row.external_port_end + 1),
        range(row.internal_port_start, row.internal_port_end + 1),
        inside.at(*_inner(row)),
    )
