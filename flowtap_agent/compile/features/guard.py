"""Hold a monitor to the source's security groups where a frame has passed them before
we get it, and cannot be sent through them again.

That is so for a VM's frames under iptables, and for the frames to it under OVN. We
remember the connection of each such frame that we redirect, and take back in that
direction only frames of those. Under iptables, Neutron's own flows check MAC and ARP.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from flowtap.model.contract import Direction
from flowtap.model.matching.match import Match
from flowtap_agent.compile import malformed, priorities
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import Bits, Learn, Load, Resubmit, SwitchFlow
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.topology import Firewall, Settings, SwitchPort

DIRECTIONS = {Firewall.HYBRID: Direction.EGRESS, Firewall.OVN: Direction.INGRESS}
CHECK = (Resubmit(Table.PASSED), Resubmit(Table.GUARD))

CONNECTIONS = 65536
SECONDS = 30
_COOKIE = p.COOKIE | 2 << 16

_FAMILIES = {
    0x0800: (Bits("ipv4_src", 32), Bits("ipv4_dst", 32)),
    0x86DD: (Bits("ipv6_src", 128), Bits("ipv6_dst", 128)),
}
_PORTS = {
    number: (Bits(f"{name}_src", 16), Bits(f"{name}_dst", 16))
    for number, name in ((6, "tcp"), (17, "udp"), (132, "sctp"))
}
_ICMP = {0x0800: (1, Bits("icmpv4_type", 8)), 0x86DD: (58, Bits("icmpv6_type", 8))}


def checks(view: SourceView, direction: Direction) -> bool:
    """Whether the frames that a monitor hands back in this direction meet the guard."""
    firewall = view.settings.firewall
    return DIRECTIONS.get(firewall) is direction and view.filtered_by(firewall)


def remembers(view: SourceView, direction: Direction) -> bool:
    """A monitor may also answer the VM in its peer's place."""
    return checks(view, direction) or checks(view, Direction.INGRESS)


def node_flows(settings: Settings) -> Iterator[SwitchFlow]:
    for family in _FAMILIES:
        unknown = [p.ETH_TYPE.equals(family), p.VOUCHED.equals(0)]
        yield flow(Table.GUARD, priorities.Guard.UNKNOWN_CONNECTION, unknown, [])
    go_on = Resubmit(Table.STEP)
    yield flow(Table.GUARD, priorities.Guard.PASS, [], [go_on])
    if settings.kernel:
        # Otherwise a truncated packet, which the datapath reads as one of a known
        # connection, would open the guard for another connection.
        headers = set(_remembered_headers())
        for terms in malformed.to_take(headers):
            yield flow(Table.GUARD, priorities.Guard.MALFORMED, terms, [])
        for terms, uncached in malformed.to_judge_singly(headers):
            yield flow(
                Table.GUARD, priorities.Guard.JUDGE_SINGLY, terms, [uncached, go_on]
            )


def _remembered_headers() -> Iterator[Match]:
    for family, (icmp, icmp_type) in _ICMP.items():
        for number, fields in {**_PORTS, icmp: (icmp_type,)}.items():
            kind = (p.ETH_TYPE.equals(family), p.IP_PROTO.equals(number))
            yield (*kind, *(field.equals(0) for field in fields))


def flows(view: SourceView, port: SwitchPort) -> Iterator[SwitchFlow]:
    for direction in p.DIRECTIONS:
        if view.chain.redirects(direction) and remembers(view, direction):
            for family in _FAMILIES:
                yield from _remember(port, direction, family, checks(view, direction))


def _remember(
    port: SwitchPort, direction: Direction, family: int, as_it_is: bool
) -> Iterator[SwitchFlow]:
    """Remember a frame's own connection, or else that of its answers."""
    addresses, (icmp, icmp_type) = _FAMILIES[family], _ICMP[family]
    # Priority, the fields that tell the kind of frame, and those to remember.
    kinds: list[tuple[int, list[Load], tuple[Bits, ...]]] = [
        # The switch can match neither the ports nor the IPv6 protocol of these.
        (priorities.Remember.FRAGMENT, [p.FRAGMENT.load(1)], ()),
        *(
            (priorities.Remember.PORTS, [p.IP_PROTO.load(number)], ports)
            for number, ports in _PORTS.items()
        ),
        (priorities.Remember.PORTS, [p.IP_PROTO.load(icmp)], (icmp_type,)),
        (priorities.Remember.PROTOCOL, [], (p.IP_PROTO,)),
    ]
    # A peer's MAC changes with the route, and only the VM's own is worth guarding.
    sender = (p.ETH_SRC,) if direction is Direction.EGRESS else ()
    for priority, kind, fields in kinds:
        fixed = (p.SOURCE.load(port.ofport), p.ETH_TYPE.load(family), *kind)
        terms = [load.target.equals(load.value) for load in fixed]
        terms.append(p.INGRESS.equals(p.bit(direction)))
        learn = Learn(
            Table.PASSED,
            cookie=_COOKIE | port.ofport,
            seconds=SECONDS,
            same=(*sender, *addresses, *fields),
            fixed=fixed,
            then=p.VOUCHED.load(1),
            limit=CONNECTIONS,
            succeeded=p.LEARNED,
        )
        if as_it_is:
            yield flow(Table.REMEMBER, priority, terms, [learn])
        elif len(fields) == 2:
            # Only for the VM's own frames. One that a monitor made in its name would
            # otherwise open any port of the VM.
            terms.append(p.RETURNED.equals(0))
            answers = replace(learn, same=(), swapped=(addresses, fields))
            yield flow(Table.REMEMBER, priority, terms, [answers])
