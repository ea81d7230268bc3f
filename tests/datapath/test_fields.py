"""Every field of the flow syntax, by a packet that matches and one that does not."""

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import (
    ICMPv6EchoReply,
    ICMPv6EchoRequest,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6NDOptDstLLAddr,
    ICMPv6NDOptSrcLLAddr,
    IPv6,
    IPv6ExtHdrFragment,
)
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.layers.sctp import SCTP

from flowtap.model.filter import fields
from tests.harness import frames
from tests.harness.guest import Trial

A, B = "02:00:00:00:0a:01", "02:00:00:00:0b:02"
EXPERIMENTAL = 253
ETH = Ether(src="02:00:00:00:cc:01", dst="02:00:00:00:cc:02")


def v4(**attrs):
    packet = IP(**{"src": "192.0.2.1", "dst": "192.0.2.2", **attrs})
    # Left at 0, which malformed packets read as, the protocol would meet any filter.
    packet.default_fields = {**packet.default_fields, "proto": EXPERIMENTAL}
    return ETH / packet


def v6(**attrs):
    return ETH / IPv6(**{"src": "2001:db8::1", "dst": "2001:db8::2", **attrs})


def vlan(**attrs):
    return ETH / Dot1Q(**attrs) / v4()[IP]


def arp(**attrs):
    usual = {"hwsrc": A, "hwdst": A, "psrc": "192.0.2.1", "pdst": "192.0.2.2"}
    return ETH / ARP(**{**usual, **attrs})


def solicit(target="2001:db8::9", mac=A):
    return v6() / ICMPv6ND_NS(tgt=target) / ICMPv6NDOptSrcLLAddr(lladdr=mac)


def advertise(mac):
    return v6() / ICMPv6ND_NA(tgt="2001:db8::9") / ICMPv6NDOptDstLLAddr(lladdr=mac)


def addressed(**attrs):
    return Ether(**{"src": ETH.src, "dst": ETH.dst, **attrs}) / v4()[IP]


# A filter, the packets that it takes, and those that it does not.
CASES = [
    ("dl_vlan = 100-102", [vlan(vlan=101)], [vlan(vlan=103), v4()]),
    ("dl_vlan_pcp = 5", [vlan(vlan=9, prio=5)], [vlan(vlan=9, prio=4), v4()]),
    ("vlan_tci = 0x3007/0x3fff", [vlan(vlan=7, prio=3)], [vlan(vlan=7, prio=2)]),
    (f"dl_src = {A}", [addressed(src=A)], [addressed(src=B), addressed(dst=A)]),
    (
        "dl_dst = 02:00:00:00:0a:00/ff:ff:ff:ff:ff:00",
        [addressed(dst=A)],
        [addressed(dst=B)],
    ),
    ("dl_type = ARP", [arp()], [v4()]),
    ("nw_src = 198.51.100.0/24", [v4(src="198.51.100.7")], [v4(dst="198.51.100.7")]),
    ("nw_dst = 198.51.100.7", [v4(dst="198.51.100.7")], [v4(dst="198.51.100.8")]),
    (
        "arp; nw_src = 192.0.2.9; nw_proto = 2",
        [arp(psrc="192.0.2.9", op=2)],
        [arp(op=2)],
    ),
    ("nw_proto = GRE", [v4(proto=47), v6(nh=47)], [v4() / UDP(), v6() / UDP()]),
    ("nw_tos = 184", [v4(tos=184), v6(tc=185)], [v4(tos=180)]),
    ("nw_ecn = 2", [v4(tos=2), v6(tc=6)], [v4(tos=1)]),
    ("nw_ttl = 7", [v4(ttl=7), v6(hlim=7)], [v4(ttl=8)]),
    (
        "tp_src = {81, 443}",
        [v4() / TCP(sport=81), v6() / UDP(sport=443)],
        [v4() / TCP(dport=81)],
    ),
    (
        "tp_dst = 8000-8099",
        [v4() / UDP(dport=8000), v6() / TCP(dport=8099), v4() / SCTP(dport=8050)],
        [v4() / UDP(dport=7999), v6() / TCP(dport=8100)],
    ),
    ("tcp_flags = +syn-ack", [v4() / TCP(flags="S")], [v4() / TCP(flags="SA")]),
    ("icmp; icmp_type = 8", [v4() / ICMP(type=8)], [v4() / ICMP(type=0)]),
    (
        "icmp6; icmp_type = 128",
        [v6() / ICMPv6EchoRequest()],
        [v6() / ICMPv6EchoReply()],
    ),
    ("icmp_code = 3", [v4() / ICMP(type=3, code=3)], [v4() / ICMP(type=3, code=1)]),
    (
        "ip_frag = later",
        [v4(frag=8), v6() / IPv6ExtHdrFragment(offset=8)],
        [v4(flags="MF") / UDP(), v4()],
    ),
    (f"arp_sha = {B}", [arp(hwsrc=B)], [arp(hwdst=B)]),
    (f"arp_tha = {B}", [arp(hwdst=B)], [arp(hwsrc=B)]),
    (
        "ipv6_src = 2001:db8:1::/48",
        [v6(src="2001:db8:1::5")],
        [v6(dst="2001:db8:1::5")],
    ),
    ("ipv6_dst = 2001:db8::7", [v6(dst="2001:db8::7")], [v6(dst="2001:db8::8")]),
    ("ipv6_label = 0x12345", [v6(fl=0x12345)], [v6(fl=0x12344)]),
    ("nd_target = 2001:db8::9", [solicit()], [solicit("2001:db8::8")]),
    (f"nd_sll = {A}", [solicit(mac=A)], [solicit(mac=B)]),
    (f"nd_tll = {A}", [advertise(A)], [advertise(B)]),
]


def test_the_cases_name_every_field():
    named = " ".join(text for text, _, _ in CASES)
    # The hashes have tests of their own.
    unproven = {name for name in fields.FIELDS if f"{name} =" not in named}
    assert unproven == {"addr_hash", "conn_hash"}


@pytest.mark.parametrize(("text", "taken", "left"), CASES, ids=[c[0] for c in CASES])
def test_field(demo, town, text, taken, left):
    demo.tap(town.bare, town.local, flow=text, direction="egress", replies=False)
    with Trial() as trial:
        for packet in taken:
            trial.send(
                town.bare, unique(packet), reaches=[town.local], note=repr(packet)
            )
        for packet in left:
            trial.send(
                town.bare, unique(packet), misses=[town.local], note=repr(packet)
            )


def unique(packet):
    # As Ethernet padding, which spoils no protocol's parsing.
    return bytes(packet) + frames.token()
