"""One packet, written in the flow syntax, and whether it meets a match."""

from collections.abc import Mapping
from dataclasses import dataclass

from flowtap.model.filter import fields
from flowtap.model.filter.notation import LATER_FRAGMENT
from flowtap.model.flow import Flow, FlowError, parse
from flowtap.model.matching.match import Match, expand

# Their notations leave bits open, which a packet then has clear.
_PARTLY_GIVEN = ("tcp_flags", "ip_frag", "vlan_tci")
_TRANSPORT = fields.openflow_fields(4)
_IPV4 = ("eth_type", fields.IPV4, 0xFFFF)
_IPV6 = ("eth_type", fields.IPV6, 0xFFFF)


@dataclass(frozen=True)
class Packet:
    fields: Mapping[str, int]
    """What is known of it, by OpenFlow field, as the switch reads it."""

    @classmethod
    def parse(cls, text: str) -> "Packet":
        """Read a packet, or raise `FlowError`.

        Unless the text says otherwise, it has no VLAN tag and is no fragment, and
        if it is IP then it is IPv4.
        """
        flow = parse(text)
        if not flow:
            raise FlowError("the packet is empty; write one such as tcp,tp_dst=80")
        for name, values in flow.terms:
            if values.only is None and name not in ("dl_type", *_PARTLY_GIVEN):
                raise FlowError(
                    f"'{Flow(((name, values),))}': a packet has one value in a field, "
                    "not a range, set or mask"
                )
        found = expand(flow)
        if all(_IPV4 in match or _IPV6 in match for match in found):
            found = tuple(match for match in found if _IPV4 in match) or found
        if len(found) > 1:
            varying = {name for name, _, _ in set(found[0]) ^ set(found[1])}
            # Ports differ only because their protocols do.
            varying = varying & {"eth_type"} or varying & {"ip_proto"} or varying
            names = " and ".join(sorted(map(filter_name, varying)))
            raise FlowError(
                f"this could be several packets; give one value for {names}, "
                "as in tcp,tp_dst=80"
            )
        known = {"vlan_tci": 0, "ip_frag": 0} | {n: value for n, value, _ in found[0]}
        if known["ip_frag"]:
            known |= dict.fromkeys(_TRANSPORT, 0)
        if (known.get("eth_type"), known["ip_frag"]) == (
            fields.IPV6,
            LATER_FRAGMENT[0],
        ):
            known["ip_proto"] = fields.IPV6_FRAGMENT
        return cls(known)


def matches(match: Match, packet: Packet) -> bool:
    """A field that the packet does not give counts as zero, as in ``ofproto/trace``."""
    return all(
        packet.fields.get(name, 0) & mask == value for name, value, mask in match
    )


def undecided(match: Match, packet: Packet) -> Match | None:
    """The part of a match that the packet does not give; None if the rest fails."""
    if not matches(tuple(part for part in match if part[0] in packet.fields), packet):
        return None
    return tuple(part for part in match if part[0] not in packet.fields)


def filter_name(openflow_name: str) -> str:
    """What the flow syntax calls an OpenFlow field."""
    if openflow_name in fields.FIELDS:
        return openflow_name
    return next(
        name
        for name, f in fields.FIELDS.items()
        if openflow_name in f.openflow.values()
    )
