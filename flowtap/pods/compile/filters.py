"""A stage's filters, as a list of matches that the stack tries in order."""

import functools
from typing import NamedTuple

from flowtap.model.contract import Direction, Terms
from flowtap.model.filter import fields
from flowtap.model.matching.match import Match
from flowtap.model.matching.packet import filter_name
from flowtap.model.matching.selection import select
from flowtap.pods import layout
from flowtap.pods.compile.contents import Entries

# The fields of `layout.HEADER`, and which of OpenFlow's each holds.
_HEADER = (
    "ipv4_src ipv6_src arp_spa",
    "ipv4_dst ipv6_dst arp_tpa",
    "tcp_src udp_src sctp_src icmpv4_type icmpv6_type arp_op",
    "tcp_dst udp_dst sctp_dst icmpv4_code icmpv6_code",
    *("eth_type", "tcp_flags_nxm", "ip_proto", "ip_frag", "ip_dscp ip_ecn", "nw_ttl"),
    "is_reply",
)
_PLACES = {name: at for at, names in enumerate(_HEADER) for name in names.split()}
_SHIFTS = {"ip_dscp": 2}
_SOURCE_PORTS = {"tcp_src", "udp_src", "sctp_src"}
_DESTINATION_PORTS = {"tcp_dst", "udp_dst", "sctp_dst"}
_TAKEN = 0


class Filter(NamedTuple):
    id: int
    entries: Entries
    #: Why it takes more than it was asked to.
    excess: str


@functools.lru_cache(maxsize=4096)
def of(taps: tuple[Terms, ...], direction: Direction) -> Filter:
    """What the stack cannot tell, it takes."""
    steps: list[tuple[Match, int]] = []
    unknown: set[str] = set()
    for terms in taps:
        selection = select(terms, direction)
        take, leave = _untagged(selection.take), _untagged(selection.leave)
        unknown |= {name for m in take + leave for name, _, _ in m} - _PLACES.keys()
        leave = [_of_replies(m) for m in leave if all(p[0] in _PLACES for p in m)]
        following = len(steps) + len(leave) + len(take)
        steps += [(match, following) for match in leave]
        steps += [(match, _TAKEN) for match in take]
    excess = ""
    if unknown:
        names = ", ".join(sorted(set(map(filter_name, unknown))))
        excess = (
            f"a pod's stack cannot match {names}, so it takes frames with any value"
        )
    if any(terms.snaplen or terms.max_kbps for terms in taps):
        excess = "a pod's copies are whole and unlimited; remove snaplen and max_kbps"
    if len(steps) > layout.MATCHES:
        excess = (
            f"the filters make {len(steps):,} matches, over a pod's limit of "
            f"{layout.MATCHES}, so it takes every frame"
        )
        steps = [((), _TAKEN)]
    values = [_packed(*step) for step in steps]
    id = layout.id_of(*values)
    keys = (layout.MATCH_KEY.pack(id, at) for at in range(len(values)))
    return Filter(id, dict(zip(keys, values, strict=True)), excess)


def _untagged(matches: frozenset[Match]) -> list[Match]:
    """A stack drops every frame that has a VLAN tag."""
    return sorted(
        tuple(part for part in match if part[0] != "vlan_tci")
        for match in matches
        if not any(
            (name == "vlan_tci" and value)
            or (name == "eth_type" and value in fields.VLAN_TYPES)
            for name, value, _ in match
        )
    )


def _of_replies(match: Match) -> Match:
    """A source port alone names a server, so a client gains nothing by using it."""
    names = {name for name, _, _ in match}
    if names & _SOURCE_PORTS and not names & _DESTINATION_PORTS:
        return (*match, ("is_reply", 1, 1))
    return match


def _packed(match: Match, following: int) -> bytes:
    values, masks = [0] * len(_HEADER), [0] * len(_HEADER)
    for name, value, mask in match:
        if (at := _PLACES.get(name)) is not None:
            values[at] |= value << _SHIFTS.get(name, 0)
            masks[at] |= mask << _SHIFTS.get(name, 0)
    return layout.MATCH.pack(_header(*values), _header(*masks), following)


def _header(source: int, destination: int, *rest: int) -> bytes:
    return layout.HEADER.pack(source.to_bytes(16), destination.to_bytes(16), *rest)
