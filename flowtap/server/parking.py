"""Under OVN, have Nova plug a port that must be closed where OVN cannot reach it.

OVN connects whatever appears in br-int, and waits for no agent. So a port with a closed
redirect, or one that a policy has yet to judge, is shown with the parking bridge as its
``bridge_name``. Only the node's agent takes it from there.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib.api.definitions import port as port_definition
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.db import resource_extend
from oslo_config import cfg
from oslo_context.context import RequestContext
from sqlalchemy.orm import Session

from flowtap.server import drivers, errors, neutron_private
from flowtap.server.db.models import FlowTap, FlowTapNode
from flowtap.server.db.prepared import IDS, among
from flowtap.server.drivers import ovn
from flowtap.server.neutron_private import PortBinding, PortRow, SubPort, Trunk
from flowtap.server.policies import judgements
from flowtap.sync import PARKING_BRIDGE

_CLOSED: Any = sa.union(
    sa.select(FlowTap.src_port_id).where(
        FlowTap.src_port_id.in_(IDS), judgements.IS_CLOSED
    ),
    sa.select(Trunk.port_id)
    .join(SubPort, SubPort.trunk_id == Trunk.id)
    .join(FlowTap, FlowTap.src_port_id == SubPort.port_id)
    .where(Trunk.port_id.in_(IDS), judgements.IS_CLOSED),
)
# Elsewhere os-vif would make the parking bridge itself, as a switch among its ports.
_WITH_AGENT = (
    sa.select(PortBinding.port_id)
    .join(FlowTapNode, FlowTapNode.host == PortBinding.host)
    .where(PortBinding.port_id.in_(IDS), PortBinding.status == constants.ACTIVE)
    .where(ovn.HAS_CHECKED_IN)
)
_PARENTS = (
    sa.select(Trunk.port_id)
    .join(SubPort, SubPort.trunk_id == Trunk.id)
    .where(SubPort.port_id.in_(IDS))
)
_SERVERS = sa.select(PortRow.id, PortRow.device_id).where(
    sa.or_(PortRow.id.in_(IDS), PortRow.id.in_(_PARENTS)),
    PortRow.device_owner.startswith(constants.DEVICE_OWNER_COMPUTE_PREFIX),
    PortRow.device_id != "",
)


def is_in_use() -> bool:
    return any(each.mechanism == ovn.MECHANISM for each in drivers.configured())


def begin() -> None:
    """Call after ML2 is loaded, so that its own details of a binding come first."""
    resource_extend.register_funcs(port_definition.COLLECTION_NAME, [_show_one])
    resource_extend.register_funcs(port_definition.COLLECTION_NAME_BULK, [_show_many])
    registry.subscribe(_check_host, resources.PORT, events.BEFORE_UPDATE)
    for resource in (resources.TRUNK, resources.SUBPORTS):
        registry.subscribe(_check_subports, resource, events.PRECOMMIT_CREATE)


def tell_nova(port_ids: Collection[str]) -> None:
    """Nova plugs a migrating VM into the bridge that it last saw on the port."""
    if not cfg.CONF.notify_nova_on_port_data_changes:
        return
    with _reading() as session:
        ports = session.execute(_SERVERS, among(port_ids)).all()
    for port in ports:
        event = {"name": "network-changed", "server_uuid": port.device_id}
        neutron_private.notify_nova(event | {"tag": port.id})


@contextmanager
def _reading() -> Iterator[Session]:
    with db_api.CONTEXT_READER.using(RequestContext(overwrite=False)) as session:
        yield session


def _closed(session: Session, port_ids: Collection[str]) -> set[str]:
    return set(session.scalars(_CLOSED, among(port_ids)))


def _show_one(port: dict[str, Any], row: Any) -> None:
    if not port.get("bulk"):
        _show_many([port], None)


def _show_many(ports: list[dict[str, Any]], unused: None) -> None:
    details = {
        port["id"]: port[portbindings.VIF_DETAILS]
        for port in ports
        if "id" in port and _is_bound_by_ovn(port)
    }
    if not details:
        return
    with _reading() as session:
        ids = {*_closed(session, details), *judgements.waiting(session, details)}
        for port_id in session.scalars(_WITH_AGENT, among(ids)) if ids else ():
            details[port_id][portbindings.VIF_DETAILS_BRIDGE_NAME] = PARKING_BRIDGE


def _is_bound_by_ovn(port: dict[str, Any]) -> bool:
    details = port.get(portbindings.VIF_DETAILS) or {}
    levels = details.get(portbindings.VIF_DETAILS_BOUND_DRIVERS, {})
    return ovn.MECHANISM in levels.values()


def _check_host(resource: str, event: str, trigger: Any, payload: Any) -> None:
    """Refuse to send a closed port where it would be open, or would stay dark."""
    old, new = payload.states
    host, target = new.get(portbindings.HOST_ID), _target(new)
    is_moved = isinstance(host, str) and host not in ("", old[portbindings.HOST_ID])
    if not is_moved and target in (None, _target(old)):
        return
    name = str(host if is_moved else target)
    with _reading() as session:
        if not _closed(session, [old["id"]]):
            return
        node = next(iter(drivers.hosts(session, [name]).values()), None)
    # A new VM can wait for an agent that is away, but a running one cannot.
    if node is None or (node.silent and not is_moved):
        raise errors.FlowTapConflict(
            reason=f"Port {old['id']} has a closed redirect, and flowtap-agent is not "
            f"running on {name}. Start it there, or choose another host."
        )


def _target(port: dict[str, Any]) -> Any:
    profile = port.get(portbindings.PROFILE)
    return profile.get("migrating_to") or None if isinstance(profile, dict) else None


def _check_subports(resource: str, event: str, trigger: Any, payload: Any) -> None:
    """OVN would pass a new subport's frames before the agent had heard of it."""
    trunk = payload.desired_state or payload.latest_state
    added = payload.metadata.get("subports", trunk.sub_ports)
    with _reading() as session:
        closed = _closed(session, [each.port_id for each in added])
        if closed and session.scalar(_WITH_AGENT, among([trunk.port_id])):
            raise errors.FlowTapConflict(
                reason=f"Port {min(closed)} has a closed redirect, which would miss "
                "its first frames in a trunk that is in use. Disable the contract, add "
                "the subport, and enable the contract again."
            )
