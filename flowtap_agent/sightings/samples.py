"""Read a sampled frame as a sighting, and as the match for the frames like it."""

import ipaddress
from collections.abc import Container
from dataclasses import replace
from typing import Any, NamedTuple

from os_ken.lib.packet import arp, ethernet, icmpv6, ipv4, ipv6, tcp, vlan

from flowtap.model.filter import fields
from flowtap.model.link import looks_like_a_reply
from flowtap.model.rules.connections import TCP, TRANSPORTS
from flowtap.sync import Offence, Sighting
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import Bits, Term
from flowtap_agent.compile.isolation import registers as r
from flowtap_agent.switch import headers
from flowtap_agent.switch.headers import Sample

_RESET = Bits("tcp_flags_nxm", 1, 2)
_HEADERS = (
    *(ethernet.ethernet, vlan.vlan, arp.arp),
    *(ipv4.ipv4, ipv6.ipv6, icmpv6.icmpv6, tcp.tcp),
)
_KINDS = (p.CONTRACT, p.INGRESS, r.ALLOWED, r.OPENS, r.REPLY, r.FORGED)


class Reading(NamedTuple):
    sighting: Sighting
    terms: list[Term]
    is_reply: bool = False
    """The frame shows that the server has taken the connection up."""


def read(sample: Sample, contract_id: str, known: Container[Sighting]) -> Reading:
    """``known`` helps to tell the ends of a connection whose start was missed."""
    offence = Offence.SPOOFING if sample[r.FORGED] else Offence.CONNECTION
    blank = Sighting(
        contract_id,
        None if sample[r.ALLOWED] else offence,
        is_outbound=not sample[p.INGRESS],
    )
    layers, _ = headers.layers(sample.frame, _HEADERS)
    kind = (layers.get(vlan.vlan) or layers[ethernet.ethernet]).ethertype
    if kind == fields.ARP:
        found = _discovery(blank, "arp", *_asking(layers[arp.arp]))
    elif kind in r.TYPES.values():
        found = _ip(sample, blank, layers, known)
    else:
        found = Reading(replace(blank, protocol=f"ether {kind:#06x}"), [])
    terms = [bits.equals(sample[bits]) for bits in _KINDS]
    return found._replace(terms=[*terms, p.ETH_TYPE.equals(kind), *found.terms])


def _is(field: Bits, address: str) -> Term:
    return field.equals(int(ipaddress.ip_address(address)))


def _asking(header: Any) -> tuple[str, str, list[Term]]:
    asker, asked = Bits("arp_spa", 32), Bits("arp_tpa", 32)
    terms = [_is(asker, header.src_ip), _is(asked, header.dst_ip)]
    return header.src_ip, header.dst_ip, terms


def _discovery(
    blank: Sighting, protocol: str, asker: str, asked: str, terms: list[Term]
) -> Reading:
    if blank.offence is Offence.CONNECTION:
        blank = replace(blank, offence=Offence.DISCOVERY)
    return Reading(replace(blank, protocol=protocol, src_ip=asker, dst_ip=asked), terms)


def _ip(
    sample: Sample, blank: Sighting, layers: dict[type, Any], known: Container[Sighting]
) -> Reading:
    version = 4 if ipv4.ipv4 in layers else 6
    header = layers[ipv4.ipv4 if version == 4 else ipv6.ipv6]
    terms = [
        _is(r.SOURCES[version], header.src),
        _is(r.DESTINATIONS[version], header.dst),
    ]
    message = layers.get(icmpv6.icmpv6)
    if message and isinstance(message.data, icmpv6.nd_neighbor):
        terms += [p.IP_PROTO.equals(fields.ICMPV6)]
        terms += [Bits("icmpv6_type", 8).equals(message.type_)]
        terms += [_is(Bits("ipv6_nd_target", 128), message.data.dst)]
        return _discovery(blank, "nd", header.src, message.data.dst, terms)

    asked = replace(blank, src_ip=header.src, dst_ip=header.dst)
    answered = replace(
        blank, src_ip=header.dst, dst_ip=header.src, is_outbound=not blank.is_outbound
    )
    if (segment := layers.get(tcp.tcp)) and not sample[r.BROKEN]:
        return _segment(segment, asked, answered, terms, known)
    number = sample[r.PROTOCOL] or (header.proto if version == 4 else header.nxt)
    has_ports = number in (fields.UDP, fields.SCTP) and sample[r.PROTOCOL]
    sighting = replace(
        answered if sample[r.REPLY] else asked,
        protocol=str(TRANSPORTS.get(number, number)),
        dst_port=sample[r.SERVER_PORT] if has_ports else None,
    )
    terms.append(r.TRACKED.equals(sample[r.TRACKED]))
    if not sample[r.PROTOCOL]:
        terms.append(p.IP_PROTO.equals(number))
    return Reading(sighting, terms, bool(sample[r.REPLY]))


def _segment(
    segment: Any,
    asked: Sighting,
    answered: Sighting,
    terms: list[Term],
    known: Container[Sighting],
) -> Reading:
    asked = replace(asked, protocol="tcp", dst_port=segment.dst_port)
    answered = replace(answered, protocol="tcp", dst_port=segment.src_port)
    if segment.has_flags(tcp.TCP_SYN):
        is_reply = segment.has_flags(tcp.TCP_ACK)
    elif asked in known or answered in known:
        is_reply = asked not in known
    else:
        is_reply = looks_like_a_reply(segment.src_port, segment.dst_port)
    sighting, end = (answered, "tcp_src") if is_reply else (asked, "tcp_dst")
    resets = segment.has_flags(tcp.TCP_RST)
    terms = [*terms, p.IP_PROTO.equals(TCP), _RESET.equals(resets)]
    terms.append(Bits(end, 16).equals(sighting.dst_port or 0))
    return Reading(sighting, terms, is_reply and not resets)
