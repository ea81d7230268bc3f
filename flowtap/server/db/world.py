"""Read ports and hosts from Neutron's tables, in three queries for any number."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models.agent import Agent
from neutron.db.port_security.models import PortSecurityBinding
from neutron.plugins.ml2.models import PortBinding, PortBindingLevel
from neutron.services.trunk.models import SubPort, Trunk
from neutron_lib import constants
from sqlalchemy.orm import Session

from flowtap.server.core.world import Binding, Host, Port, World, place
from flowtap.server.db.models import FlowTapNode

_IS_OVS_AGENT = Agent.agent_type == constants.AGENT_TYPE_OVS


def read_world(session: Session, port_ids: Collection[str]) -> World:
    ports = _ports(session, port_ids)
    names = {name for p in ports.values() for name in (p.host, *p.standby) if name}
    return World(ports, _hosts(session, names))


def has_extension(configurations: str) -> bool:
    """Whether an agent's stored configuration lists the extension."""
    return "flowtap" in (_json_object(configurations).get("extensions") or ())


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _ports(session: Session, ids: Collection[str]) -> dict[str, Port]:
    port, network = models_v2.Port, models_v2.Network
    in_trunk = sa.or_(
        sa.exists().where(Trunk.port_id == port.id),
        sa.exists().where(SubPort.port_id == port.id),
    )
    query = (
        sa.select(
            port.id,
            port.project_id,
            port.mac_address,
            port.device_owner,
            network.mtu,
            PortSecurityBinding.port_security_enabled,
            in_trunk.label("in_trunk"),
            models_v2.IPAllocation.ip_address,
        )
        .join(network, network.id == port.network_id)
        .outerjoin(PortSecurityBinding, PortSecurityBinding.port_id == port.id)
        .outerjoin(models_v2.IPAllocation, models_v2.IPAllocation.port_id == port.id)
        .where(port.id.in_(ids))
    )
    bindings = _bindings(session, ids)
    rows, addresses = {}, defaultdict(list)
    for row in session.execute(query):
        rows[row.id] = row
        if row.ip_address:
            addresses[row.id].append(row.ip_address)
    ports = {}
    for row in rows.values():
        host, standby, obstacle = place(row.device_owner, bindings[row.id])
        # Firewalls trust the network's own ports, whatever their setting. That is
        # null where ML2 runs without its port_security extension driver.
        trusted = row.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX)
        secured = row.port_security_enabled is not False and not trusted
        ports[row.id] = Port(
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
        )
    return ports


def _bindings(session: Session, ids: Collection[str]) -> dict[str, list[Binding]]:
    by_ovn = sa.exists().where(
        PortBindingLevel.port_id == PortBinding.port_id,
        PortBindingLevel.host == PortBinding.host,
        PortBindingLevel.driver == "ovn",
    )
    query = (
        sa.select(
            PortBinding.port_id,
            # The database ignores case when ML2 binds; a message queue does not.
            sa.func.coalesce(Agent.host, PortBinding.host).label("host"),
            PortBinding.status,
            PortBinding.vif_type,
            PortBinding.vnic_type,
            PortBinding.profile,
            by_ovn.label("by_ovn"),
        )
        .select_from(PortBinding)
        .outerjoin(Agent, (Agent.host == PortBinding.host) & _IS_OVS_AGENT)
        .where(PortBinding.port_id.in_(ids))
    )
    bindings = defaultdict(list)
    for row in session.execute(query):
        bindings[row.port_id].append(
            Binding(
                host=row.host.strip(),
                active=row.status == constants.ACTIVE,
                vif_type=row.vif_type,
                vnic_type=row.vnic_type,
                by_ovn=bool(row.by_ovn),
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


def _hosts(session: Session, names: Collection[str]) -> dict[str, Host]:
    query = (
        sa.select(
            Agent.host, Agent.configurations, FlowTapNode.address, FlowTapNode.silent
        )
        .outerjoin(FlowTapNode, FlowTapNode.host == Agent.host)
        .where(_IS_OVS_AGENT, Agent.host.in_(names))
    )
    return {
        row.host: Host(row.address, has_extension(row.configurations), bool(row.silent))
        for row in session.execute(query)
    }
