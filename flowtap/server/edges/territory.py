"""Which subnets and addresses an edge guards, and whose they are."""

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib import constants
from sqlalchemy import orm
from sqlalchemy.orm import Session

from flowtap import edge_sync
from flowtap.model import edge
from flowtap.model.rules import Network, books
from flowtap.server.neutron_private import (
    AllowedAddressPair,
    FloatingIP,
    IPAllocation,
    IPAllocationPool,
    PortRow,
    Router,
    RouterPort,
    Subnet,
    SubnetPool,
    SubnetPoolRBAC,
)


class Spot(NamedTuple):
    """An address or prefix on one of Neutron's networks."""

    network_id: str
    prefix: Network


def is_guarded(external_id: Any) -> Any:
    """Of a `Subnet`: it is the external network's, or a router routes it there.

    A router translates IPv4 unless both sides share an address scope. It never
    translates IPv6, but only a pool that all projects share makes that unambiguous.
    """
    outer, outer_pool, pool = map(orm.aliased, (Subnet, SubnetPool, SubnetPool))
    held, inward, outward = map(orm.aliased, (IPAllocation, RouterPort, RouterPort))
    gateway = orm.aliased(PortRow)
    scopes = (
        sa.select(outer_pool.address_scope_id)
        .join(outer, outer.subnetpool_id == outer_pool.id)
        .where(outer.network_id == external_id)
        .correlate_except(outer, outer_pool)
    )
    shared = sa.select(SubnetPoolRBAC.object_id).filter_by(target_project="*")
    is_common = (pool.ip_version == 6) & (pool.is_default | pool.id.in_(shared))
    is_public = sa.exists().where(
        pool.id == Subnet.subnetpool_id, pool.address_scope_id.in_(scopes) | is_common
    )
    is_routed = sa.exists().where(
        held.subnet_id == Subnet.id,
        inward.port_id == held.port_id,
        inward.port_type.in_(constants.ROUTER_INTERFACE_OWNERS),
        outward.router_id == inward.router_id,
        outward.port_type == constants.DEVICE_OWNER_ROUTER_GW,
        gateway.id == outward.port_id,
        gateway.network_id == external_id,
    )
    return (Subnet.network_id == external_id) | (is_public & is_routed)


#: A floating IP's port and a router's gateway may have no project of their own.
OWNER = sa.func.coalesce(FloatingIP.project_id, Router.project_id, PortRow.project_id)


def allocations(external_id: Any, *more: Any) -> Any:
    """A query of the guarded addresses that Neutron has given out."""
    return (
        sa.select(
            *(IPAllocation.ip_address, IPAllocation.network_id, IPAllocation.port_id),
            OWNER.label("project_id"),
            FloatingIP.id.label("floating_id"),
            *(FloatingIP.fixed_port_id, FloatingIP.fixed_ip_address),
            sa.func.coalesce(FloatingIP.router_id, Router.id).label("router_id"),
            *more,
        )
        .select_from(IPAllocation)
        .join(Subnet, Subnet.id == IPAllocation.subnet_id)
        .join(PortRow, PortRow.id == IPAllocation.port_id)
        .outerjoin(FloatingIP, FloatingIP.floating_port_id == PortRow.id)
        .outerjoin(
            RouterPort,
            (RouterPort.port_id == PortRow.id)
            & (RouterPort.port_type == constants.DEVICE_OWNER_ROUTER_GW),
        )
        .outerjoin(Router, Router.id == RouterPort.router_id)
        .where(is_guarded(external_id))
    )


def subnets(session: Session, external_id: str) -> list[edge_sync.Subnet]:
    query = (
        sa.select(
            Subnet.id, Subnet.cidr, IPAllocationPool.first_ip, IPAllocationPool.last_ip
        )
        .outerjoin(IPAllocationPool, IPAllocationPool.subnet_id == Subnet.id)
        .where(is_guarded(external_id))
        .order_by(Subnet.id)
    )
    pools: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for id, cidr, *ends in session.execute(query):
        pool = map(ipaddress.ip_address, ends)
        pools[id, cidr] += ipaddress.summarize_address_range(*pool) if ends[0] else ()
    return [
        edge_sync.Subnet(
            id, cidr, tuple(map(str, books.without(edge.network(cidr), sorted(some))))
        )
        for (id, cidr), some in pools.items()
    ]


def within(session: Session, external_id: str, spots: Collection[Spot]) -> set[Spot]:
    """The parts of these that are guarded."""
    query = sa.select(Subnet.network_id, Subnet.cidr).where(
        Subnet.network_id.in_({spot.network_id for spot in spots}),
        is_guarded(external_id),
    )
    guarded = defaultdict(list)
    for network_id, cidr in session.execute(query):
        guarded[network_id].append(edge.network(cidr))
    return {
        Spot(network_id, max(prefix, subnet, key=lambda each: each.prefixlen))
        for network_id, prefix in spots
        for subnet in guarded.get(network_id, ())
        if subnet.version == prefix.version and subnet.overlaps(prefix)
    }


def spots(rows: Iterable[Any]) -> set[Spot]:
    """Each row begins with an address or CIDR, and a network's id."""
    return {Spot(row[1], edge.network(row[0])) for row in rows}


FIXED: Any = sa.select(IPAllocation.ip_address, IPAllocation.network_id)
PAIRS: Any = sa.select(AllowedAddressPair.ip_address, PortRow.network_id).join(
    PortRow, PortRow.id == AllowedAddressPair.port_id
)
