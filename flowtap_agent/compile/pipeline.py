"""The tables, registers and header fields that FlowTap uses.

docs/explanation/pipeline.rst follows a frame through them.
"""

import enum

from flowtap.model.contract import Direction
from flowtap_agent.compile.flows import Bits, Output, Term

# Fixed, so that flows outlive a restart of the agent: Neutron deletes those whose
# cookie nobody reserved.
COOKIE = 0xF107_7A90_0000_0000

FIRST_TABLE = 100


class Table(enum.IntEnum):
    """Our own tables. ``[flowtap] first_table`` shifts them all.

    They stand in the order of use, since only a jump back counts against the
    switch's recursion limit.
    """

    # Frames that come from a monitor or another node.
    TUNNEL = FIRST_TABLE
    RETURNED = enum.auto()
    PASSED = enum.auto()
    GUARD = enum.auto()
    # To whom Neutron's NORMAL action is about to give a frame.
    ORIGIN = enum.auto()
    SWITCH = enum.auto()
    ADOPTED = enum.auto()
    SENDER = enum.auto()
    RECIPIENT = enum.auto()
    ENTER = enum.auto()
    # A port's chain of contracts.
    STEP = enum.auto()
    CLASSIFY = enum.auto()
    SCREEN = enum.auto()
    DELIVER = enum.auto()
    METER = enum.auto()
    REMEMBER = enum.auto()
    RESUME = enum.auto()
    # Which of a monitor's members gets a frame.
    SPREAD = enum.auto()
    POOL = enum.auto()
    MEMBER = enum.auto()
    # To which node a member's probe goes back.
    ANSWER = enum.auto()
    # Some of the many ports that a broadcast goes to.
    BATCH = enum.auto()
    # A stage that isolates.
    TRACK = enum.auto()
    TRACKED = enum.auto()
    JUDGE = enum.auto()
    OWN = enum.auto()
    LOCATE = enum.auto()
    NEIGHBOUR = enum.auto()
    PEER = enum.auto()
    ROLE = enum.auto()
    TRIAGE = enum.auto()
    RULE = enum.auto()
    VERDICT = enum.auto()
    NOTICE = enum.auto()
    # Rules that have DNS names.
    ASK = enum.auto()
    NAMED = enum.auto()
    # The connections that were opened from an excluded port.
    BORROWED = enum.auto()
    CAPTURE = enum.auto()


class Then(enum.IntEnum):
    """What becomes of a frame at the end of its chain."""

    NOTHING = 0
    """It was a copy; Neutron delivers the original."""
    EGRESS = 1
    FIREWALL = 2
    OUTPUT = 3


# reg8 holds the flags. The first three keep a hook from catching a frame twice.
FLAGS = Bits("reg8", 32)
EGRESS_DONE = Bits("reg8", 1, 0)
FIREWALL_DONE = Bits("reg8", 1, 1)
SWITCHED = Bits("reg8", 1, 2)
TAKEN = Bits("reg8", 1, 3)  # We deliver this frame, so NORMAL must not.
LEARNED = Bits("reg8", 1, 4)
GUEST_TAG = Bits("reg8", 1, 5)
VOUCHED = Bits("reg8", 1, 6)
BORROWED = Bits("reg8", 1, 7)
THEN = Bits("reg8", 2, 8)
RETURNED = Bits("reg8", 1, 10)  # A monitor has handed it back as the VM's own.
JUDGEMENT = Bits("reg8", 21, 11)  # `isolation.registers` divides it.

SOURCE = Bits("reg9", 32)  # The watched port's ofport.
POSITION = Bits("reg10", 8)  # Of a stage in the chain, from 1. 0 is the end.
INGRESS = Bits("reg10", 1, 8)
CAPTURED = Bits("reg10", 1, 15)  # A copy that has passed the meter of its capture.
LOOKUP = Bits("reg11", 16)  # Which of a stage's sets of matches.
ADDR_HASH = Bits("reg11", 8, 16)
CONN_HASH = Bits("reg11", 8, 24)
CONTRACT = Bits("reg12", 32)  # The number of the contract that matched.
CHANNEL = Bits("reg12", 32)  # Of a returned frame, before it rejoins the chain.
NETWORK = Bits("reg13", 12)  # The local VLAN.
MAC = Bits("xxreg3", 48)  # reg15 and half of reg14.
# Once a contract has taken a frame, the look-up's registers serve to find its member.
BUCKET = Bits("reg11", 10)
MEMBER = Bits("reg11", 6, 10)  # Its index in the pool.
POOL = (Bits("reg14", 32), Bits("reg15", 32))
BATCH = Bits("reg11", 16)
# The rules and the address book of a stage that isolates.
PROFILE = Bits("metadata", 64)
BOOK = (Bits("reg1", 32), Bits("reg2", 32))
SCRATCH = (*(Bits(f"reg{n}", 32) for n in range(9, 16)), JUDGEMENT, PROFILE, *BOOK)

# The native firewall's registers.
NEUTRON_PORT = Bits("reg5", 32)
NEUTRON_NETWORK = Bits("reg6", 32)

IN_PORT = Bits("in_port", 32)
WRITABLE_IN_PORT = Bits("in_port_nxm", 16)
ETH_SRC = Bits("eth_src", 48)
ETH_DST = Bits("eth_dst", 48)
ETH_TYPE = Bits("eth_type", 16)
IP_PROTO = Bits("ip_proto", 8)
BARE_SYN = ("tcp_flags_nxm", 0x02, 0x12)
FRAGMENT = Bits("ip_frag", 1)
GROUP_SRC = Bits("eth_src", 1, 40)
GROUP_DST = Bits("eth_dst", 1, 40)
TCI = Bits("vlan_tci", 16)
VLAN_ID = Bits("vlan_tci", 12)
HAS_VLAN = Bits("vlan_tci", 1, 12)
TAG_INGRESS = Bits("vlan_tci", 1, 13)  # The lowest priority bit.
TUNNEL_ID = Bits("tunnel_id", 64)

# What the switch reads as the type of a frame with a second tag.
TAG_TYPES = (0x8100, 0x88A8)
IP_TYPES = (0x0800, 0x86DD)

# Open vSwitch makes a real copy of a frame only if it finds an action that it cannot
# undo in the clone itself, and it does not look into resubmits. A truncation that
# goes nowhere is one; without it a meter in a later table drops the original.
REAL_COPY = (WRITABLE_IN_PORT.load(0), Output(0, 64))

DIRECTIONS = (Direction.EGRESS, Direction.INGRESS)


def bit(direction: Direction) -> int:
    """The direction in a register, a VLAN tag or the tunnel header."""
    return int(direction is Direction.INGRESS)


def tagged(vlan_id: int) -> list[Term]:
    return [HAS_VLAN.equals(1), VLAN_ID.equals(vlan_id)]


def mac_number(mac: str) -> int:
    return int(mac.replace(":", ""), 16)
