"""What the edge lets in at one public address."""

import enum
import functools
import ipaddress
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from flowtap.model import flow, rendezvous
from flowtap.model.filter import notation
from flowtap.model.rules import Direction, Network, Rules
from flowtap.model.rules.connections import ICMP, ICMPV6, SCTP, TCP, TRANSPORTS, UDP

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

PORTS = range(1 << 16)
ICMP_OF = {4: ICMP, 6: ICMPV6}
ECHO_REQUEST = {4: 8, 6: 128}
PROTOCOLS = {"icmp": ICMP, "tcp": TCP, "udp": UDP, "icmpv6": ICMPV6, "sctp": SCTP}
#: For so long may a router send an exported rule's packets around the edge.
EXPORT_SECONDS = 60


@functools.lru_cache(maxsize=1 << 16)
def network(text: str) -> Network:
    """Neutron takes a CIDR with host bits set."""
    return ipaddress.ip_network(text, strict=False)


ANYWHERE = {4: network("0.0.0.0/0"), 6: network("::/0")}


@dataclass(frozen=True)
class Rule:
    """Admits packets, or shuts them out whatever other rules admit."""

    # Thousands of addresses may share one tuple of thousands.
    sources: tuple[Network, ...] = field(hash=False)
    protocol: int | None = None
    ports: range = PORTS
    """The destination's. That of ICMP is 256 times its type, plus its code."""
    blocks: bool = False
    origin: str = ""
    remote: str = ""
    """Stands for the sources where they may belong to other projects."""

    def covers(self, protocol: int, port: int) -> bool:
        return self.protocol in (None, protocol) and port in self.ports

    def source_of(self, address: Address) -> Network | None:
        """The widest that has it."""
        found = (source for source in self.sources if address in source)
        return min(found, key=lambda source: source.prefixlen, default=None)


def has_ports(protocol: int | None, version: int) -> bool:
    return protocol in (TCP, UDP, SCTP, ICMP_OF[version])


def protocol_name(protocol: int | None) -> str:
    names = {number: name for name, number in PROTOCOLS.items()}
    return "any" if protocol is None else names.get(protocol, str(protocol))


def ports_text(protocol: int | None, ports: range) -> str:
    if ports == PORTS:
        return ""
    if protocol in ICMP_OF.values():
        kind, code = divmod(ports[0], 256)
        return f"type {kind}" + (f" code {code}" if len(ports) == 1 else "")
    return str(ports[0]) if len(ports) == 1 else f"{ports[0]}-{ports[-1]}"


def deciding(
    rules: Iterable[Rule], source: Address, protocol: int, port: int
) -> Rule | None:
    """The rule for a packet that answers nothing. With none, it is denied."""
    found = (r for r in rules if r.covers(protocol, port) and r.source_of(source))
    return max(found, key=lambda rule: rule.blocks, default=None)


def overlap(
    ours: tuple[Network, ...], theirs: tuple[Network, ...]
) -> tuple[Network, ...]:
    """The addresses that both have. They are all of one IP version."""
    for one, other in ((ours, theirs), (theirs, ours)):
        if one and not one[0].prefixlen:
            return other
    sides = ((side, each) for side, some in enumerate((ours, theirs)) for each in some)
    ends, found = [-1, -1], []
    # Prefixes nest or are apart, so one is common if it begins within the other side.
    for start, _, side, each in sorted(
        (int(each.network_address), each.prefixlen, side, each) for side, each in sides
    ):
        if start <= ends[1 - side]:
            found.append(each)
        ends[side] = max(ends[side], start + each.num_addresses - 1)
    return tuple(dict.fromkeys(found))


def common(one: Rule, other: Rule) -> Rule | None:
    """The first rule, for only the packets that the other has too."""
    if None not in (one.protocol, other.protocol) and one.protocol != other.protocol:
        return None
    ports = range(
        max(one.ports.start, other.ports.start), min(one.ports.stop, other.ports.stop)
    )
    if not (ports and (sources := overlap(one.sources, other.sources))):
        return None
    protocol = one.protocol or other.protocol
    return replace(one, sources=sources, protocol=protocol, ports=ports)


def narrowed(rules: Iterable[Rule], by: Sequence[Rule]) -> list[Rule]:
    return [
        replace(both, origin=f"{rule.origin}, and {other.origin}")
        for rule in rules
        for other in by
        if (both := common(rule, other))
    ]


def from_isolation(rules: Rules, version: int, origin: str) -> Iterator[Rule]:
    """The connections that an isolated port accepts."""
    numbers = {name: n for n, name in TRANSPORTS.items() if has_ports(n, version)}
    for each in rules.connections:
        peers = rules.services.get(each.peer, ()) if each.peer else ANYWHERE.values()
        sources = tuple(peer for peer in peers if peer.version == version)
        if each.direction is Direction.IN and sources:
            protocol = numbers[each.protocol] if each.protocol else None
            yield Rule(sources, protocol, each.port or PORTS, origin=origin)


@functools.lru_cache(maxsize=1024)
def blocked(text: str) -> tuple[Network, ...]:
    """The sources in the filter of a contract that blocks. Raises `flow.FlowError`."""
    terms = dict(flow.parse(text).terms)
    sources = terms.pop("nw_src", None) or terms.pop("ipv6_src", None)
    if not sources or sources.patterns or terms:
        raise flow.FlowError(
            "a block takes only source addresses and prefixes, as in "
            "nw_src = {192.0.2.7, 198.51.100.0/24}"
        )
    mark = notation.Address.IPV6
    ends = (
        [
            ipaddress.IPv6Address(n - mark) if n & mark else ipaddress.IPv4Address(n)
            for n in pair
        ]
        for pair in sources.ranges
    )
    return tuple(
        part for pair in ends for part in ipaddress.summarize_address_range(*pair)
    )


class Verdict(enum.StrEnum):
    ADMITTED = "admitted"
    DENIED = "denied"
    BLOCKED = "blocked"


def shard_of(project_id: str, shards: Iterable[str]) -> str | None:
    """The shard that announces a project's addresses, and so sees its flows."""
    draws = {shard: rendezvous.draw(project_id, shard, 1) for shard in shards}
    return min(draws, key=draws.__getitem__, default=None)
