"""Which frames a contract takes, with its replies and its guards against evasion."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from flowtap.model.contract import Direction, Terms
from flowtap.model.filter import fields
from flowtap.model.filter.notation import FRAGMENT, NOT_FRAGMENT, VLAN_PRESENT
from flowtap.model.filter.values import ANY, Block, meet
from flowtap.model.flow import Flow, parse
from flowtap.model.matching.match import Match, as_match, expand

_Blocks = dict[str, Block]

_ETHERNET = fields.openflow_fields(2) - {"eth_type"}
# A fragment hides these from the switch.
_TRANSPORT = fields.openflow_fields(4) | {"conn_hash"}
# All that the switch keeps of IPv6 whose header chain it cannot follow.
_BEFORE_CHAIN = _ETHERNET | {"eth_type", "ipv6_src", "ipv6_dst", "addr_hash"}
_HASHES = {"addr_hash", "conn_hash"}
_IPV6 = (fields.IPV6, 0xFFFF)
_FLAGS, _SYN, _ACK = "tcp_flags_nxm", 0x02, 0x10


@dataclass(frozen=True)
class Selection:
    """A frame is taken if it meets a match of ``take`` and none of ``leave``."""

    take: frozenset[Match]
    leave: frozenset[Match]


def select(terms: Terms, direction: Direction) -> Selection:
    """What a contract takes of the frames that travel in one direction."""
    if direction == Direction.BOTH:
        raise ValueError("a frame's direction is ingress or egress")
    return _select(
        terms.flow,
        tuple(terms.exclude),
        terms.direction in (direction, Direction.BOTH),
        terms.replies and terms.direction != direction,
    )


def cost(terms: Terms) -> int:
    """The matches that count against ``limits.SOURCE_MATCHES``."""
    return sum(len(expand(parse(text))) for text in (terms.flow, *terms.exclude))


@functools.lru_cache(maxsize=8192)
def _select(
    text: str, exclude: tuple[str, ...], as_written: bool, replies: bool
) -> Selection:
    flow = parse(text)
    flows = [flow] if as_written else []
    if replies and flow:
        flows.append(flow.mirrored())
    if not flows:
        return Selection(frozenset(), frozenset())
    excludes = [parse(text) for text in exclude]
    # Were excludes also mirrored where the contract applies as written, a VM could
    # escape by sending from an excluded port.
    if not as_written:
        excludes = [each.mirrored() for each in excludes if each.mirrors_exactly]
    return Selection(
        take=frozenset(as_match(w) for m in _matches(flows) for w in _widened(m)),
        leave=frozenset(
            as_match(own)
            for match in _matches(excludes)
            for narrow in _narrowed(match)
            for own in _unborrowed(narrow)
        ),
    )


def _matches(flows: Iterable[Flow]) -> Iterator[_Blocks]:
    for flow in flows:
        for match in expand(flow):
            yield {name: (value, mask) for name, value, mask in match}


def _widened(match: _Blocks) -> Iterator[_Blocks]:
    """The match, and the frames that might meet it if the switch could tell."""
    yield match
    hidden = match.keys() & _TRANSPORT
    if match.get("eth_type") == _IPV6 and (hidden or "ip_proto" in match):
        # Only the first fragment tells its protocol, and a monitor needs them all.
        yield from _also(_only(match, match.keys() - hidden - {"ip_proto"}), FRAGMENT)
        yield _only(match, _BEFORE_CHAIN) | {"ip_proto": (0, 0xFF)}
    elif hidden:
        yield from _also(_only(match, match.keys() - hidden), FRAGMENT)
    tagged = meet(match.get("vlan_tci", ANY), (VLAN_PRESENT, VLAN_PRESENT))
    if "eth_type" in match and tagged:
        # The switch reads one tag, and takes a second for the frame's type.
        for number in fields.VLAN_TYPES:
            yield _only(match, _ETHERNET) | {"eth_type": (number, 0xFFFF)}


def _narrowed(match: _Blocks) -> Iterator[_Blocks]:
    """An exemption, kept to the packets of which the switch sees enough.

    A cut-off transport header also reads as zeros, and so meets ``tp_dst = 0-1023``.
    That needs no guard. No stack accepts such a packet, and a sender that wants the
    exemption could as well write the zeros. A fragment differs in that its real
    ports reach the recipient.
    """
    ipv6_protocol = (
        match.get("eth_type") == _IPV6
        and "ip_proto" in match
        and "ip_frag" not in match
    )
    # If only an IPv6 protocol's first fragments were exempt, the monitor would still
    # get the later ones.
    splits_datagrams = ipv6_protocol and match["ip_proto"][0] != fields.IPV6_FRAGMENT
    if splits_datagrams or match.keys() & _TRANSPORT:
        yield from _also(match, NOT_FRAGMENT)
    else:
        yield match


def _unborrowed(match: _Blocks) -> Iterator[_Blocks]:
    """A source port alone names a server, which opens no connection from there."""
    if "tcp_src" in match and not match.keys() & {"tcp_dst", _FLAGS}:
        yield match | {_FLAGS: (_ACK, _ACK)}
        yield match | {_FLAGS: (0, _SYN | _ACK)}
    else:
        yield match


@functools.lru_cache(maxsize=8192)
def openings(leave: frozenset[Match]) -> frozenset[Match]:
    """The SYNs that `_unborrowed` has kept out of these exemptions."""
    found = ({name: (value, mask) for name, value, mask in match} for match in leave)
    return frozenset(
        as_match(_only(match, match.keys() - _HASHES) | {_FLAGS: (_SYN, _SYN | _ACK)})
        for match in found
        if "tcp_src" in match and "tcp_dst" not in match
        if match.get(_FLAGS) == (_ACK, _ACK)
    )


def _only(match: _Blocks, names: Iterable[str]) -> _Blocks:
    return {name: match[name] for name in names if name in match}


def _also(match: _Blocks, fragment: Block) -> Iterator[_Blocks]:
    if both := meet(match.get("ip_frag", ANY), fragment):
        yield match | {"ip_frag": both}
