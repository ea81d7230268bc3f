"""ML2/OVS, where FlowTap is an extension of the Open vSwitch agent."""

import json
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from sqlalchemy.orm import Session

from flowtap.server.core.world import Host
from flowtap.server.db.models import FlowTapNode
from flowtap.server.db.prepared import IDS, among
from flowtap.server.neutron_private import Agent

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
    switch_shows_wiring = True

    def obstacle(self, device_owner: str) -> str:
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
