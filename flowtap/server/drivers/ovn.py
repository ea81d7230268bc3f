"""ML2/OVN, where ``flowtap-agent`` runs beside ovn-controller."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from neutron_lib import constants
from sqlalchemy.orm import Session

from flowtap.server.core.world import Host
from flowtap.server.db.models import FlowTapNode
from flowtap.server.db.prepared import IDS, among
from flowtap.server.neutron_private import PortBindingLevel

MECHANISM = "ovn"
#: Neutron's table of agents is empty under OVN, so a node is known by its check-ins.
#: Every one of them gives an address.
HAS_CHECKED_IN = FlowTapNode.address.is_not(None)

_HOSTS = sa.select(FlowTapNode.host, FlowTapNode.address, FlowTapNode.silent).where(
    FlowTapNode.host.in_(IDS), HAS_CHECKED_IN
)


class OvnDriver:
    mechanism = MECHANISM
    companions: tuple[str, ...] = ()
    remedy = "flowtap-agent runs on them"
    switch_shows_wiring = False

    def obstacle(self, device_owner: str) -> str:
        if device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX):
            return "is one of OVN's own, which exists only in its flows"
        return ""

    def node_name(self, bound_host: Any) -> Any:
        return sa.null()

    def hosts(self, session: Session, names: Collection[str]) -> dict[str, Host]:
        rows = session.execute(_HOSTS, among(names))
        return {row.host: Host(row.address, True, bool(row.silent)) for row in rows}

    def hosts_without_agent(self, connection: sa.Connection) -> list[str]:
        query = sa.select(PortBindingLevel.host).filter_by(driver=MECHANISM).distinct()
        if sa.inspect(connection).has_table(FlowTapNode.__tablename__):
            ours = sa.select(FlowTapNode.host).where(HAS_CHECKED_IN)
            query = query.where(PortBindingLevel.host.not_in(ours))
        return list(connection.scalars(query))
