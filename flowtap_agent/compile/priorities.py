"""Where FlowTap's flows stand among Neutron's, in Neutron's own tables.

Neutron does not publish its priorities, so `precedence` checks these in the switch.
"""

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap_agent.compile.topology import Firewall, Settings

# Under Neutron's 65535, which drops the dead VLAN and marks DSCP; over the rest.
HOLD = 61000
EGRESS = 60000
FIREWALL = 200
# Each just over the flow of Neutron's that it shadows.
DIRECT = 13
DVR = 21


def normal_flows(settings: Settings) -> dict[int, int]:
    """The table and priority of each of Neutron's flows whose action is NORMAL."""
    if settings.firewall is not Firewall.NATIVE:
        return {ovs.TRANSIENT_TABLE: 1, ovs.TRANSIENT_EGRESS_TABLE: 3}
    if settings.egress_direct:
        # Neutron itself sends all that is left in the transient table on to here.
        return {ovs.ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE: 1}
    return {ovs.TRANSIENT_TABLE: 1, ovs.ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE: 1}


def direct_table(settings: Settings) -> int:
    """Where Neutron outputs straight to a port, with ``explicitly_egress_direct``."""
    if settings.firewall is Firewall.NATIVE:
        return int(ovs.ACCEPTED_EGRESS_TRAFFIC_NORMAL_TABLE)
    return int(ovs.LOCAL_MAC_DIRECT)
