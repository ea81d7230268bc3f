"""ML2/OVS, where FlowTap is an extension of the Open vSwitch agent."""

import json
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from sqlalchemy.orm import Session

from flowtap.server.core.world import Binding, Host
from flowtap.server.db.models import FlowTapNode
from flowtap.server.db.prepared import IDS, among
from flowtap.server.neutron_private import Agent

_SERVED_OR_UNBOUND = {
    portbindings.VIF_TYPE_OVS,
    portbindings.VIF_TYPE_VHOST_USER,
    portbindings.VIF_TYPE_UNBOUND,
    portbindings.VIF_TYPE_BINDING_FAILED,
}
_IS_OURS = Agent.agent_type == constants.AGENT_TYPE_OVS
_AGENTS: Any = sa.select(Agent.host, Agent.configurations).where(_IS_OURS)
_HOSTS = (
    _AGENTS.add_columns(FlowTapNode.address, FlowTapNode.silent)
    .outerjoin(FlowTapNode, FlowTapNode.host == Agent.host)
    .where(Agent.host.in_(IDS))
)


class OvsDriver:
    mechanism = "openvswitch"
    companions: tuple[str, ...] = ("l2population",)
    remedy = "flowtap is added to the [agent] extensions of their Open vSwitch agents"

    def obstacle(self, binding: Binding) -> str:
        if binding.vnic_type != portbindings.VNIC_NORMAL:
            return (
                f"has the vNIC type {binding.vnic_type}, and FlowTap serves only "
                f"the type {portbindings.VNIC_NORMAL}"
            )
        if binding.mechanism == "ovn":
            return "is bound by OVN, and FlowTap needs the Open vSwitch agent"
        if binding.vif_type not in _SERVED_OR_UNBOUND:
            return (
                f"is bound with the VIF type {binding.vif_type}, and FlowTap serves "
                "only ovs and vhostuser"
            )
        return ""

    def node_name(self, bound_host: Any) -> Any:
        names = sa.select(Agent.host).where(_IS_OURS, Agent.host == bound_host)
        return names.scalar_subquery()

    def hosts(self, session: Session, names: Collection[str]) -> dict[str, Host]:
        return {
            row.host: Host(row.address, _has_extension(row), bool(row.silent))
            for row in session.execute(_HOSTS, among(names))
        }

    def hosts_without_agent(self, connection: sa.Connection) -> list[str]:
        rows = connection.execute(_AGENTS)
        return [row.host for row in rows if not _has_extension(row)]


def _has_extension(agent: Any) -> bool:
    return "flowtap" in (json.loads(agent.configurations).get("extensions") or ())
