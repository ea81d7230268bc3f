"""The back ends that can enforce contracts, each with a driver.

A driver knows which ports its back end serves, and which nodes run its agent. All that
follows from there, from admission to status, is the same for every back end.
"""

import functools
from collections.abc import Collection

from neutron_lib.api.definitions import portbindings
from oslo_config import cfg
from sqlalchemy.orm import Session

from flowtap.server.core.world import Binding, Host
from flowtap.server.drivers.base import Driver
from flowtap.server.drivers.ovn import OvnDriver
from flowtap.server.drivers.ovs import OvsDriver
from flowtap.server.neutron_private import register_ml2_options

DRIVERS: tuple[Driver, ...] = (OvsDriver(), OvnDriver())

_SERVED_OR_UNBOUND = {
    portbindings.VIF_TYPE_OVS,
    portbindings.VIF_TYPE_VHOST_USER,
    portbindings.VIF_TYPE_UNBOUND,
    portbindings.VIF_TYPE_BINDING_FAILED,
}


@functools.cache
def configured() -> list[Driver]:
    """Those of this cloud. One that has moved to OVN still has the rows of ML2/OVS."""
    register_ml2_options()
    names = cfg.CONF.ml2.mechanism_drivers
    return [each for each in DRIVERS if each.mechanism in names] or [DRIVERS[0]]


def of(binding: Binding) -> Driver:
    named = (each for each in DRIVERS if each.mechanism == binding.mechanism)
    return next(named, None) or configured()[0]


def obstacle(device_owner: str, binding: Binding) -> str:
    """Why a port that is bound so cannot be served, in words after "the port"."""
    if binding.vnic_type != portbindings.VNIC_NORMAL:
        return (
            f"has the vNIC type {binding.vnic_type}, and FlowTap serves only "
            f"the type {portbindings.VNIC_NORMAL}"
        )
    if binding.vif_type not in _SERVED_OR_UNBOUND:
        return (
            f"is bound with the VIF type {binding.vif_type}, and FlowTap serves "
            "only ovs and vhostuser"
        )
    return of(binding).obstacle(device_owner)


def hosts(session: Session, names: Collection[str]) -> dict[str, Host]:
    found: dict[str, Host] = {}
    for driver in configured():
        found = driver.hosts(session, names) | found
    return found
