"""The priority of every flow: first in Neutron's tables, and then in each of ours.

Neutron does not publish its priorities, so `precedence` checks the first in the switch.
"""

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap_agent.compile.topology import Firewall, Settings

# Under Neutron's 65535, which drops the dead VLAN and marks DSCP; over the rest.
HOLD = 61000
# On the front bridge, over the hooks of a trunk's parent.
SUBPORT = 60500
EGRESS = TUNNEL = 60000
# Under the egress hook: the operator may be watching the monitor's own port.
RETURNED_PROBE, HANDED_BACK = 50001, 50000
FIREWALL = 200
# Each just over the flow of Neutron's that it shadows.
DIRECT = 13
DVR = 21
# On the front bridge, where they stand for all of Neutron's flows.
WIRE = 1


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


class Tunnel:
    DROP_THE_REST, KNOWN = 0, 10


class Returned:
    ANY, UNICAST, STILL_TAGGED = 10, 20, 100


class Guard:
    PASS, JUDGE_SINGLY, UNKNOWN_CONNECTION, MALFORMED = 0, 5, 10, 20


class Origin:
    UNKNOWN_PORT, KNOWN_PORT = 0, 10


class Switch:
    LOOK_UP, NEVER_SWITCHED = 0, 10


class Sender:
    TAKE_BACK, NOT_ADOPTED, ADOPT, OWN_MAC = 0, 10, 20, 30


class Recipient:
    OWN_MAC, ADOPTED_MAC, BROADCAST, NO_ROOM_TO_LEARN = 30, 40, 50, 100


class Enter:
    CHAIN, OWN_FRAME = 10, 20


class Step:
    END, STAGE, JUDGE_SINGLY, LOOKUP = 0, 10, 20, 30


class Classify:
    """A filter's priority is its contract's rank, from 1."""

    HASH, EXCLUDE, MALFORMED = 1, 60000, 60001


class Screen:
    UNTAGGED, TAGGED, PRIORITY_TAG, STACKED_TAGS = 0, 10, 20, 30
    FALSE_PROBE, NOT_TAKEN = 35, 40


class Deliver:
    """Each outcome of a contract has a priority of its own, from `CONTRACT`."""

    NOT_TAKEN, CONTRACT, UNREAD, DENIED = 0, 10, 30, 40


class Meter:
    CONTRACT, PROBE, SAMPLE, LOOKUPS, ALL_LOOKUPS, ALL_CAPTURES = range(10, 70, 10)


class Remember:
    PROTOCOL, PORTS, FRAGMENT = 10, 20, 30


class Resume:
    DISCARD, ANCHOR, GO_ON, TO_SUBPORT = 0, 1, 10, 20


class Spread:
    BY_CONNECTION, FRAGMENT = 0, 10


class Pool:
    COMMONEST, BUCKET = 5, 10


class Track:
    NOT_IP, IP, FRAGMENT, STATELESS, SYN, GROUP, GROUP_UDP, MALFORMED = range(0, 80, 10)


class Tracked:
    INVALID, VALID, SCTP, PIECE, SEGMENT, MALFORMED = range(0, 60, 10)


class Own:
    MAC, ADDRESS = 10, 20


class Locate:
    """A longer prefix has a higher priority, from `NETWORK`."""

    NETWORK, EXEMPT, NOBODY, LATER = 10, 200, 210, 220


class Neighbour:
    LINK, NAMED, KNOWN, OWN = 0, 5, 10, 20


class Verdict:
    OTHER, OPENS, UNCOMMITTED, CHATTER = 0, 10, 20, 30


class Notice:
    OTHER, OFFENCE, SIGHTED = 0, 10, 20


class Ask:
    AWAY, LIMITED, AGENT, METERED = 0, 10, 20, 30


class Named:
    MISS, ADDRESS = 0, 10


#: In the tables where flows that overlap do the same.
ONLY = 10
