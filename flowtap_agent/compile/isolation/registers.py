"""What the tables of an isolating stage tell each other."""

import hashlib
import ipaddress
import itertools

from flowtap.model.filter import fields
from flowtap.model.rules import Network
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import Bits, Load, Term

_FLAGS = (Bits(p.JUDGEMENT.field, 1, n) for n in itertools.count(p.JUDGEMENT.offset))

# What the port's rules are like.
AUDIT = next(_FLAGS)
OFFLOAD = next(_FLAGS)  # A monitor reads some of its connections.
ANYONE = next(_FLAGS)  # A rule names no peer.
ROUTED = next(_FLAGS)  # A peer is beyond a router.

# What the frame is.
OPENS = next(_FLAGS)  # It is the first of a connection, or belongs to none.
REPLY = next(_FLAGS)
INBOUND = next(_FLAGS)  # The port is the connection's server.
UNCOMMITTED = next(_FLAGS)
REREAD = next(_FLAGS)  # It has been through the connection tracker.
BROKEN = next(_FLAGS)
OWN_MAC = next(_FLAGS)
OWN_SOURCE = next(_FLAGS)

# What is known of the address that was looked up last, and of the one before.
SIX = next(_FLAGS)
LISTED = next(_FLAGS)  # It is a peer's, and PERMITS says what it may do.
KNOWN = next(_FLAGS)  # The port may discover it.
OWN = next(_FLAGS)
FIRST_KNOWN = next(_FLAGS)
FIRST_OWN = next(_FLAGS)

# The verdict.
ALLOWED = next(_FLAGS)
READ = next(_FLAGS)
QUIET = next(_FLAGS)  # If it is denied, it is only the network's chatter.

# These are beside the stage's position, since the flags' register is full.
FORGED = Bits("reg10", 1, 9)
SPEAKS = Bits("reg10", 1, 10)  # The look-up is for READ, and not for ALLOWED.
SAMPLED = Bits("reg10", 1, 11)
MIDSTREAM = Bits("reg10", 1, 12)  # It is a TCP segment with no SYN.
ASKED = Bits("reg10", 1, 13)  # It is DNS, on its way to the agent,
HEARD = Bits("reg10", 1, 14)  # or back.
MORE_JUDGEMENT = Bits("reg10", 6, 9)

# Of any protocol but TCP, as the connection's first packet had them.
SERVER_PORT = Bits("reg11", 16)
PROTOCOL = Bits("reg11", 8, 16)
TRACKED = Bits("reg11", 32)
ZONE = Bits("reg13", 16)

ADDRESS = {4: Bits("reg15", 32), 6: Bits("xxreg3", 128)}
# Each takes the place of the last, in a look-up that has found it.
PEER = PERMITS = (Bits("reg14", 32), Bits("reg15", 32))

TYPES = {4: fields.IPV4, 6: fields.IPV6}
SOURCES = {4: Bits("ipv4_src", 32), 6: Bits("ipv6_src", 128)}
DESTINATIONS = {4: Bits("ipv4_dst", 32), 6: Bits("ipv6_dst", 128)}
#: The other end's address, by `pipeline.bit` of the frame's direction.
REMOTES = (DESTINATIONS, SOURCES)


def number_of(*values: object) -> int:
    """64 bits, since with fewer a project could aim at another's number."""
    return int.from_bytes(hashlib.sha256(repr(values).encode()).digest()[:8])


def loads(halves: tuple[Bits, Bits], number: int) -> list[Load]:
    high, low = halves
    return [high.load(number >> 32), low.load(number & 0xFFFF_FFFF)]


def holds(halves: tuple[Bits, Bits], number: int) -> list[Term]:
    return [load.target.equals(load.value) for load in loads(halves, number)]


def within(field: Bits, network: Network | str) -> list[Term]:
    if isinstance(network, str):
        network = ipaddress.ip_network(network)
    term = field.field, int(network.network_address), int(network.netmask)
    return [term] if network.prefixlen else []


def looked_up(network: Network) -> list[Term]:
    """That the address in `ADDRESS` is of this network."""
    version = network.version
    return [SIX.equals(version == 6), *within(ADDRESS[version], network)]
