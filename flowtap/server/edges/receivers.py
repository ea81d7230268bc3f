"""Read what ports accept, in a fixed number of queries for any number of ports."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.services.trunk import constants as trunk_constants
from sqlalchemy.orm import Session

from flowtap.model import edge, rules
from flowtap.model.contract import Action, Status, is_set_aside
from flowtap.model.rules import Network
from flowtap.server.books import sets
from flowtap.server.core.exposure import GroupRule, Receiver
from flowtap.server.db.models import ISOLATES, FlowTap
from flowtap.server.db.prepared import IDS, among
from flowtap.server.neutron_private import (
    AddressAssociation,
    AllowedAddressPair,
    GroupBinding,
    IPAllocation,
    PortBinding,
    PortRow,
    PortSecurityBinding,
    SecurityGroupRule,
)

UNSECURED = "has port security off"
# Octavia's provider for OVN names its ports so. The members' groups apply there.
_BALANCER = "ovn-lb-vip-"

_PORTS = (
    sa.select(
        *(PortRow.id, PortRow.name, PortRow.device_owner),
        PortSecurityBinding.port_security_enabled,
        *(PortBinding.host, PortBinding.vif_details, PortBinding.vnic_type),
    )
    .outerjoin(PortSecurityBinding, PortSecurityBinding.port_id == PortRow.id)
    .outerjoin(
        PortBinding,
        (PortBinding.port_id == PortRow.id) & (PortBinding.status == constants.ACTIVE),
    )
    .where(PortRow.id.in_(IDS))
)
_GROUPS = sa.select(GroupBinding.port_id, GroupBinding.security_group_id).where(
    GroupBinding.port_id.in_(IDS)
)
_RULES = (
    sa.select(SecurityGroupRule.__table__)
    .where(SecurityGroupRule.security_group_id.in_(IDS))
    .where(SecurityGroupRule.direction == constants.INGRESS_DIRECTION)
    .order_by(SecurityGroupRule.id)
)
_REMOTES: Any = sa.union(
    *(
        sa.select(GroupBinding.security_group_id, table.ip_address)
        .join(table, table.port_id == GroupBinding.port_id)
        .where(GroupBinding.security_group_id.in_(IDS))
        for table in (IPAllocation, AllowedAddressPair)
    ),
    sa.select(AddressAssociation.address_group_id, AddressAssociation.address).where(
        AddressAssociation.address_group_id.in_(IDS)
    ),
)
_CONTRACTS: Any = (
    sa.select(
        *(FlowTap.id, FlowTap.src_port_id, FlowTap.action, FlowTap.provider),
        *(FlowTap.flow, FlowTap.rules, FlowTap.book_id, FlowTap.status),
    )
    .where(FlowTap.src_port_id.in_(IDS), FlowTap.admin_state_up == sa.true())
    .where(ISOLATES | (FlowTap.action == Action.BLOCK.value))
    .order_by(FlowTap.number)
)


def read(session: Session, port_ids: Collection[str]) -> dict[str, Receiver]:
    ids = among(port_ids)
    groups = _by_first(session.execute(_GROUPS, ids))
    group_rules = _group_rules(session, {id for some in groups.values() for id in some})
    contracts = defaultdict(list)
    for row in session.execute(_CONTRACTS, ids):
        contracts[row.src_port_id].append(row)
    isolations = _isolations(session, contracts.values())
    return {
        port.id: Receiver(
            port.id,
            port.device_owner,
            bool(port.host) or port.device_owner == trunk_constants.TRUNK_SUBPORT_OWNER,
            _why_unfiltered(port),
            tuple(rule for id in sorted(groups[port.id]) for rule in group_rules[id]),
            tuple(isolations[port.id]),
            tuple(
                (_origin(each), edge.blocked(each.flow))
                for each in contracts[port.id]
                if each.action == Action.BLOCK
            ),
        )
        for port in session.execute(_PORTS, ids)
    }


def _by_first(rows: Iterable[Any]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for key, value in rows:
        found[key].append(value)
    return found


def _why_unfiltered(port: Any) -> str:
    details = json.loads(port.vif_details or "{}")
    if port.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX):
        return "is one of Neutron's own"
    if port.port_security_enabled is False:
        return UNSECURED
    if (port.name or "").startswith(_BALANCER):
        return "is a load balancer's"
    is_metal = port.vnic_type == portbindings.VNIC_BAREMETAL
    if is_metal or details.get(portbindings.CAP_PORT_FILTER) is False:
        return "is bound where no security group applies"
    return ""


def _group_rules(session: Session, ids: Collection[str]) -> dict[str, list[GroupRule]]:
    rows = session.execute(_RULES, among(ids)).all()
    remote_ids = {row.remote_group_id or row.remote_address_group_id for row in rows}
    members: dict[tuple[str, int], list[Network]] = defaultdict(list)
    for id, text in sorted(session.execute(_REMOTES, among(remote_ids - {None}))):
        members[id, edge.network(text).version].append(edge.network(text))
    found = defaultdict(list)
    for row in rows:
        version, remote = 6 if row.ethertype == constants.IPv6 else 4, ""
        sources = [edge.network(row.remote_ip_prefix or str(edge.ANYWHERE[version]))]
        if id := row.remote_group_id or row.remote_address_group_id:
            kind = "security" if row.remote_group_id else "address"
            sources, remote = members[id, version], f"{kind} group {id}"
        ports = row.port_range_min, row.port_range_max
        found[row.security_group_id].append(
            GroupRule(row.id, version, row.protocol, *ports, tuple(sources), remote)
        )
    return found


def _isolations(
    session: Session, contracts: Iterable[list[Any]]
) -> dict[str, list[tuple[str, rules.Rules]]]:
    """Only what the switch is known to enforce. A provider's contracts stay hidden."""
    rows = []
    for some in contracts:
        quarantines = [c.provider for c in some if c.action == Action.QUARANTINE]
        rows += [
            each
            for each in some
            if each.rules and each.status == Status.ACTIVE and not each.provider
            if not is_set_aside(Action(each.action), each.provider, quarantines)
        ]
    # Not filled and then parsed, since a book's sets may exceed a document's limit.
    needed = sets.needed(session, [(row.rules, row.book_id) for row in rows])
    books = {
        id: {name: tuple(map(edge.network, texts)) for name, texts in some.items()}
        for id, some in needed.items()
    }
    found = defaultdict(list)
    for row in rows:
        parsed = rules.parse(row.rules, with_book=True)
        if parsed.mode is rules.Mode.ENFORCE:
            parsed = replace(parsed, services=books.get(row.book_id, parsed.services))
            found[row.src_port_id].append((_origin(row), parsed))
    return found


def _origin(contract: Any) -> str:
    return "the cloud's operator" if contract.provider else f"contract {contract.id}"
