"""Keep a malformed packet from settling the fate of sound ones, on the kernel datapath.

The kernel reads a packet's headers from the frame, and ovs-vswitchd only as far as the
IP length allows, with zeros for the rest. The switch caches its verdict on the zeros
under the kernel's reading. So one packet with a false length would open the way for
every sound packet with the same headers, for as long as they kept coming.
"""

from collections.abc import Iterable, Iterator

from flowtap.model.filter import fields
from flowtap.model.filter.notation import NOT_FRAGMENT
from flowtap.model.matching.match import Match
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import Action, Bits, Term, clone

_ETHERNET = fields.openflow_fields(2)
_TRANSPORT = fields.openflow_fields(4) | {"conn_hash"}
_PORTS = {
    fields.TCP: Bits("tcp_dst", 16),
    fields.UDP: Bits("udp_dst", 16),
    fields.SCTP: Bits("sctp_dst", 16),
}
# The types that a cut ICMP message reads as. Those of neighbour discovery keep
# theirs, and lose the target or the options.
_ICMP = {
    (fields.IPV4, fields.ICMP): ("icmpv4", (0,)),
    (fields.IPV6, fields.ICMPV6): ("icmpv6", (0, 135, 136)),
}


def _transports(matches: Iterable[Match]) -> set[tuple[int, int]]:
    """The families and protocols of which some match reads the transport header."""
    found = set()
    for match in matches:
        values = {name: value for name, value, _ in match}
        if values.keys() & _TRANSPORT:
            protocols = [values["ip_proto"]] if "ip_proto" in values else _PORTS
            found |= {(values["eth_type"], protocol) for protocol in protocols}
    return found


def _whole(family: int, protocol: int) -> list[Term]:
    unfragmented = ("ip_frag", *NOT_FRAGMENT)
    return [p.ETH_TYPE.equals(family), p.IP_PROTO.equals(protocol), unfragmented]


def to_take(matches: set[Match]) -> Iterator[list[Term]]:
    """The readings that may stand for any packet, and that no sound packet has."""
    for family in p.IP_TYPES:
        ethertype = p.ETH_TYPE.equals(family)
        if any(ethertype in m and {t[0] for t in m} - _ETHERNET for m in matches):
            yield [ethertype, p.IP_PROTO.equals(0)]
    for family, protocol in _transports(matches):
        if protocol in _PORTS:
            yield [*_whole(family, protocol), _PORTS[protocol].equals(0)]


def to_judge_singly(matches: set[Match]) -> Iterator[tuple[list[Term], Action]]:
    """The readings that sound packets have too, such as that of an echo reply.

    Each comes with a change that the kernel cannot make. Made to a copy, it has the
    switch judge every such packet anew, where it would cache a verdict.
    """
    for key in _transports(matches) & _ICMP.keys():
        name, types = _ICMP[key]
        kind, code = Bits(f"{name}_type", 8), Bits(f"{name}_code", 8)
        for number in types:
            reading = [*_whole(*key), kind.equals(number), code.equals(0)]
            # From Open vSwitch 4.0, a clone that comes last makes no change before it.
            yield reading, clone(code.load(1), clone(*p.REAL_COPY), code.load(0))
