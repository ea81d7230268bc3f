"""Read ports and hosts from Neutron's tables, in three queries for any number."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from sqlalchemy.orm import Session

from flowtap.server import drivers
from flowtap.server.core.world import Binding, NeutronPort, World, active_binding, place
from flowtap.server.db.prepared import IDS, among
from flowtap.server.neutron_private import (
    IPAllocation,
    Network,
    PortBinding,
    PortBindingLevel,
    PortRow,
    PortSecurityBinding,
    SubPort,
    Trunk,
)
from flowtap.sync import Subport

_IN_TRUNK = sa.or_(
    sa.exists().where(Trunk.port_id == PortRow.id),
    sa.exists().where(SubPort.port_id == PortRow.id),
)
_PORTS = (
    sa.select(
        PortRow.id,
        PortRow.project_id,
        PortRow.mac_address,
        PortRow.device_owner,
        PortRow.admin_state_up,
        Network.mtu,
        PortSecurityBinding.port_security_enabled,
        _IN_TRUNK.label("in_trunk"),
        IPAllocation.ip_address,
    )
    .join(Network, Network.id == PortRow.network_id)
    .outerjoin(PortSecurityBinding, PortSecurityBinding.port_id == PortRow.id)
    .outerjoin(IPAllocation, IPAllocation.port_id == PortRow.id)
    .where(PortRow.id.in_(IDS))
)
_SUBPORTS = sa.select(SubPort.port_id, Trunk.port_id, SubPort.segmentation_id).join(
    Trunk, Trunk.id == SubPort.trunk_id
)
_MECHANISM = (
    sa.select(PortBindingLevel.driver)
    .where(PortBindingLevel.port_id == PortBinding.port_id)
    .where(PortBindingLevel.host == PortBinding.host)
    .order_by(PortBindingLevel.level.desc())
    .limit(1)
)
_NODE_NAMES = [driver.node_name(PortBinding.host) for driver in drivers.DRIVERS]
_BINDINGS = sa.select(
    PortBinding.port_id,
    sa.func.coalesce(*_NODE_NAMES, PortBinding.host).label("host"),
    PortBinding.status,
    PortBinding.vif_type,
    PortBinding.vnic_type,
    PortBinding.profile,
    _MECHANISM.label("mechanism"),
).where(PortBinding.port_id.in_(IDS))


def read_world(session: Session, port_ids: Collection[str]) -> World:
    ports = _ports(session, port_ids)
    names = {name for p in ports.values() for name in (p.host, *p.standby) if name}
    return World(ports, drivers.hosts(session, names))


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _ports(session: Session, ids: Collection[str]) -> dict[str, NeutronPort]:
    rows, addresses = {}, defaultdict(list)
    for row in session.execute(_PORTS, among(ids)):
        rows[row.id] = row
        if row.ip_address:
            addresses[row.id].append(row.ip_address)
    subports = _subports(session, [row.id for row in rows.values() if row.in_trunk])
    parents = {id: each[0].parent_id for id, each in subports.items()}
    bindings = _bindings(session, {*ids, *parents.values()})
    ports = {}
    for row in rows.values():
        # OVN binds a subport late, and not at all to the target of a migration.
        bound = bindings[parents.get(row.id, row.id)]
        is_shown = drivers.of(active_binding(bound)).switch_shows_wiring
        host, standby, obstacle = place(
            row.device_owner, bindings[row.id] if is_shown else bound, drivers.obstacle
        )
        # Firewalls trust the network's own ports, whatever their setting. That is
        # null where ML2 runs without its port_security extension driver.
        trusted = row.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX)
        secured = row.port_security_enabled is not False and not trusted
        ports[row.id] = NeutronPort(
            id=row.id,
            project_id=row.project_id,
            mac=row.mac_address,
            mtu=row.mtu,
            port_security=secured,
            in_trunk=bool(row.in_trunk),
            host=host,
            standby=standby,
            obstacle=obstacle,
            addresses=tuple(sorted(addresses[row.id])),
            subports=() if is_shown else tuple(subports.get(row.id, ())),
            disabled=not (is_shown or row.admin_state_up),
        )
    return ports


def _subports(session: Session, ids: Collection[str]) -> dict[str, list[Subport]]:
    """By their own id, and by their parent's."""
    found = defaultdict(list)
    if ids and not all(each.switch_shows_wiring for each in drivers.configured()):
        either = (_SUBPORTS.where(c.in_(ids)) for c in (SubPort.port_id, Trunk.port_id))
        for port_id, parent_id, vlan_id in sorted(session.execute(sa.union(*either))):
            for id in (port_id, parent_id):
                found[id].append(Subport(port_id, parent_id, vlan_id))
    return dict(found)


def _bindings(session: Session, ids: Collection[str]) -> dict[str, list[Binding]]:
    bindings = defaultdict(list)
    for row in session.execute(_BINDINGS, among(ids)):
        bindings[row.port_id].append(
            Binding(
                host=row.host.strip(),
                active=row.status == constants.ACTIVE,
                vif_type=row.vif_type,
                vnic_type=row.vnic_type,
                mechanism=row.mechanism,
                migrating_to=_migrating_to(row.profile, row.host),
            )
        )
    return bindings


def _migrating_to(profile: str, host: str) -> str | None:
    # Neutron does not validate a profile, so this can be anything.
    target = _json_object(profile).get("migrating_to")
    if not isinstance(target, str) or not target.isascii() or len(target) > 255:
        return None
    return None if target.strip().lower() == host.lower() else target.strip()
