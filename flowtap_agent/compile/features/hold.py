"""Keep a new port silent for as long as we do not know its contracts.

Neutron has wired the port by the time that it calls us, and cannot be made to wait
without also keeping its firewall off the port. NORMAL learns nothing of a silent port,
and the ``no-flood`` flag does the rest.
"""

from collections.abc import Iterable

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import SwitchFlow
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.topology import SwitchPort


def flows(ports: Iterable[SwitchPort]) -> frozenset[SwitchFlow]:
    drops = []
    for port in ports:
        drops += [
            (ovs.LOCAL_SWITCHING, [p.IN_PORT.equals(port.ofport)]),
            (ovs.BASE_INGRESS_TABLE, [p.NEUTRON_PORT.equals(port.ofport)]),
        ]
        if port.mac and port.vlan:
            # The ways by which Neutron outputs straight to a port.
            to_port = p.ETH_DST.equals(p.mac_number(port.mac))
            drops.append((ovs.TRANSIENT_TABLE, [to_port, *p.tagged(port.vlan)]))
            drops += [
                (table, [to_port, p.NEUTRON_NETWORK.equals(port.vlan)])
                for table in (
                    ovs.LOCAL_MAC_DIRECT,
                    ovs.ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE,
                )
            ]
    return frozenset(flow(table, priorities.HOLD, terms, []) for table, terms in drops)
