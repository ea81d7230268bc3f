"""Hold a monitor to the source's security groups where iptables enforces them.

With hybrid plugging a frame passes the firewall before it reaches the switch, and a
returned frame cannot be sent through it again. So we remember the connection of
each frame that we redirect, and take back from the VM's side only frames of those.
Neutron's own flows check the MAC and ARP.
"""

from collections.abc import Iterator

from flowtap_agent import pipeline as p
from flowtap_agent.flows import Bits, Flow, Learn, Resubmit, flow
from flowtap_agent.pipeline import Table
from flowtap_agent.placement import Placement
from flowtap_agent.topology import Firewall, Port

CHECK = (Resubmit(Table.PASSED), Resubmit(Table.GUARD))

CONNECTIONS = 65536
SECONDS = 30
_COOKIE = p.COOKIE | 2 << 16

_IP_PROTO = Bits("ip_proto", 8)
_FAMILIES = {
    0x0800: (Bits("ipv4_src", 32), Bits("ipv4_dst", 32)),
    0x86DD: (Bits("ipv6_src", 128), Bits("ipv6_dst", 128)),
}
_PORTS: dict[int | None, tuple[Bits, ...]] = {
    number: (Bits(f"{name}_src", 16), Bits(f"{name}_dst", 16))
    for number, name in ((6, "tcp"), (17, "udp"), (132, "sctp"))
}
_ICMP = {0x0800: (1, Bits("icmpv4_type", 8)), 0x86DD: (58, Bits("icmpv6_type", 8))}


def needed(placement: Placement) -> bool:
    return placement.filtered_by(Firewall.HYBRID)


def node_flows() -> Iterator[Flow]:
    for family in _FAMILIES:
        unknown = [p.ETH_TYPE.equals(family), p.VOUCHED.equals(0)]
        yield flow(Table.GUARD, 10, unknown, [])
    yield flow(Table.GUARD, 0, [], [Resubmit(Table.STEP)])


def flows(port: Port) -> Iterator[Flow]:
    for family, addresses in _FAMILIES.items():
        icmp, icmp_type = _ICMP[family]
        for protocol, fields in (_PORTS | {icmp: (icmp_type,), None: ()}).items():
            terms = [p.SOURCE.equals(port.ofport), p.ETH_TYPE.equals(family)]
            fixed = [p.SOURCE.load(port.ofport), p.ETH_TYPE.load(family)]
            if protocol is not None:
                terms.append(_IP_PROTO.equals(protocol))
                fixed.append(_IP_PROTO.load(protocol))
            remember = Learn(
                Table.PASSED,
                cookie=_COOKIE | port.ofport,
                seconds=SECONDS,
                same=(p.ETH_SRC, *addresses, *(fields or (_IP_PROTO,))),
                fixed=tuple(fixed),
                then=p.VOUCHED.load(1),
                limit=CONNECTIONS,
                succeeded=p.LEARNED,
            )
            yield flow(Table.REMEMBER, 20 if fields else 10, terms, [remember])
