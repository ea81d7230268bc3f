"""Read where isolated ports are in their networks, in three queries for any number."""

import ipaddress
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from oslo_utils import netutils
from sqlalchemy.orm import Session

from flowtap.server.core.world import NeutronPort
from flowtap.server.db.prepared import IDS, among
from flowtap.server.neutron_private import (
    AllowedAddressPair,
    IPAllocation,
    PortRow,
    Subnet,
    SubnetRoute,
)
from flowtap.sync import Addressing

_LINK_LOCAL = "fe80::/10"
# OVN's own port on a network serves its metadata, as the DHCP agent's may.
_SERVERS = (constants.DEVICE_OWNER_DHCP, constants.DEVICE_OWNER_DISTRIBUTED)
SERVING_OWNERS = (*_SERVERS, *constants.ROUTER_INTERFACE_OWNERS)

_SUBNETS = (
    sa.select(
        *(IPAllocation.port_id, Subnet.id, Subnet.network_id, Subnet.cidr),
        *(Subnet.gateway_ip, SubnetRoute.nexthop),
    )
    .join(Subnet, Subnet.id == IPAllocation.subnet_id)
    .outerjoin(SubnetRoute, SubnetRoute.subnet_id == Subnet.id)
    .where(IPAllocation.port_id.in_(IDS))
)
_PAIRS = sa.select(AllowedAddressPair).where(AllowedAddressPair.port_id.in_(IDS))
_SERVING = (
    sa.select(
        *(IPAllocation.subnet_id, IPAllocation.ip_address),
        *(PortRow.device_owner, PortRow.mac_address),
    )
    .join(IPAllocation, IPAllocation.port_id == PortRow.id)
    .where(PortRow.network_id.in_(IDS))
    .where(PortRow.device_owner.in_(SERVING_OWNERS))
)


def read(session: Session, ports: Collection[NeutronPort]) -> dict[str, Addressing]:
    if not ports:
        return {}
    ids = among([port.id for port in ports])
    subnets, pairs, serving = defaultdict(list), defaultdict(list), defaultdict(list)
    for row in session.execute(_SUBNETS, ids):
        subnets[row.port_id].append(row)
    for pair in session.scalars(_PAIRS, ids):
        pairs[pair.port_id].append((pair.mac_address, pair.ip_address))
    network_ids = {row.network_id for rows in subnets.values() for row in rows}
    for row in session.execute(_SERVING, among(network_ids)):
        serving[row.subnet_id].append(row)
    return {p.id: _of(p, pairs[p.id], subnets[p.id], serving) for p in ports}


def _of(
    port: NeutronPort,
    pairs: list[tuple[str, str]],
    subnets: list[Any],
    serving: dict[str, list[Any]],
) -> Addressing:
    # Neutron takes a pair's CIDR with host bits set.
    own = {(mac, str(ipaddress.ip_network(text, strict=False))) for mac, text in pairs}
    own |= {(port.mac, address) for address in port.addresses}
    own |= {(mac, _link_local(mac)) for mac in {port.mac, *(mac for mac, _ in pairs)}}
    routers, servers = set(), set()
    for subnet in subnets:
        routers |= {subnet.gateway_ip, subnet.nexthop} - {None}
        here = serving[subnet.id]
        macs = [row.mac_address for row in here if row.device_owner not in _SERVERS]
        for row in (row for row in here if row.device_owner in _SERVERS):
            servers.add(row.ip_address)
            if ":" in subnet.cidr:
                servers.add(_link_local(row.mac_address))
        # An IPv6 router advertises its link-local address, which only Neutron's own
        # routers give away.
        if ":" in subnet.cidr and subnet.gateway_ip:
            routers.update(map(_link_local, macs) if macs else [_LINK_LOCAL])
    cidrs = {subnet.cidr for subnet in subnets}
    return Addressing(
        tuple(sorted(own)), *(tuple(sorted(each)) for each in (cidrs, routers, servers))
    )


def _link_local(mac: str) -> str:
    return str(netutils.get_ipv6_addr_by_EUI64("fe80::/64", mac))
