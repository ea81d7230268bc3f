"""Infer prerequisites: the stacks of headers in which a filter's terms can hold."""

from collections.abc import Iterator, Mapping

from flowtap.model.filter import fields
from flowtap.model.filter.fields import ARP, FIELDS, ICMP, ICMPV6, IPV4, IPV6, WIDTHS
from flowtap.model.filter.notation import LATER_FRAGMENT
from flowtap.model.filter.values import Block, Values, meet_all, ones

Stack = dict[str, list[Block]]
"""The alternatives for each OpenFlow field. Their product is a list of matches."""

# Routing, authentication and destination options. The switch looks past them.
IPV6_EXTENSIONS = (43, 51, 60)


def stacks(terms: Mapping[str, Values]) -> list[Stack]:
    """Empty if no frame can meet all the terms."""
    found = (_stack(terms, *numbers) for numbers in _candidates(terms))
    return [stack for stack in found if stack is not None]


def _candidates(terms: Mapping[str, Values]) -> Iterator[tuple[int | None, int | None]]:
    """Ethernet types and protocols, as deep as the terms reach."""
    layer = max((FIELDS[name].layer for name in terms), default=2)
    if layer == 2:
        yield None, None
        return
    for network in _networks(terms):
        if layer == 3:
            yield network, None
        else:
            for protocol in fields.TRANSPORT_HEADERS.get(network, ()):
                yield network, protocol


def _networks(terms: Mapping[str, Values]) -> list[int]:
    if "dl_type" in terms:
        networks = [n for n in fields.NETWORK_HEADERS if n in terms["dl_type"]]
    elif any(FIELDS[name].openflow.keys() == {"arp"} for name in terms):
        networks = [ARP]
    else:
        networks = [IPV4, IPV6]
    protocol = terms["nw_proto"].only if "nw_proto" in terms else None
    wrong_family = {ICMP: IPV6, ICMPV6: IPV4}.get(protocol or 0)
    return [network for network in networks if network != wrong_family]


def _stack(
    terms: Mapping[str, Values], network: int | None, protocol: int | None
) -> Stack | None:
    headers = ["eth"]
    stack: Stack = {}

    def require(name: str, blocks: list[Block]) -> None:
        stack[name] = meet_all(stack[name], blocks) if name in stack else blocks

    def exactly(name: str, *numbers: int) -> None:
        require(name, [(number, ones(WIDTHS[name])) for number in numbers])

    if network is not None:
        headers.append(fields.NETWORK_HEADERS[network])
        exactly("eth_type", network)
        if protocol is not None:
            headers.append(fields.TRANSPORT_HEADERS[network][protocol])
            exactly("ip_proto", protocol)

    for name, values in terms.items():
        field = FIELDS[name]
        header = next((h for h in headers if h in field.openflow), None)
        if header is None:
            return None
        target = field.openflow[header]
        blocks = field.notation.blocks(values, "ipv6" if field.icmp_types else header)
        if target == "arp_op":
            # The switch reads the low byte only, but the field has two.
            blocks = [(value, mask and 0xFFFF) for value, mask in blocks]
        elif target == "ip_proto" and network == IPV6:
            blocks = [block for block in blocks if block[0] not in IPV6_EXTENSIONS]
        elif target == "ip_frag" and protocol is not None:
            blocks = [block for block in blocks if block != LATER_FRAGMENT]
        require(target, blocks)
        if field.icmp_types:
            exactly("icmpv6_type", *field.icmp_types)
            exactly("icmpv6_code", 0)
    return stack if all(stack.values()) else None
