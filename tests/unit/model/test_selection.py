"""Which packets a contract takes, in each direction and from a hostile VM."""

import pytest

from flowtap.model import limits
from flowtap.model.contract import Direction, Terms
from flowtap.model.flow import FlowError
from flowtap.model.matching.packet import Packet, matches
from flowtap.model.matching.selection import cost, select

IN, OUT, BOTH = Direction.INGRESS, Direction.EGRESS, Direction.BOTH
REQUEST, RESPONSE = "tcp,tp_src=40000,tp_dst=80", "tcp,tp_src=80,tp_dst=40000"
UNREADABLE_IPV6 = "ipv6,nw_proto=0,ipv6_dst=fd00::1"


def takes(text, way=OUT, **terms):
    selection, packet = select(Terms(**terms), way), Packet.parse(text)
    return any(matches(m, packet) for m in selection.take) and not any(
        matches(m, packet) for m in selection.leave
    )


@pytest.mark.parametrize(
    ("direction", "replies", "expected"),
    [
        (IN, False, {(REQUEST, IN)}),
        (IN, True, {(REQUEST, IN), (RESPONSE, OUT)}),
        (OUT, True, {(REQUEST, OUT), (RESPONSE, IN)}),
        (BOTH, False, {(REQUEST, IN), (REQUEST, OUT)}),
        (BOTH, True, {(p, way) for p in (REQUEST, RESPONSE) for way in (IN, OUT)}),
    ],
)
def test_directions_and_replies(direction, replies, expected):
    assert expected == {
        (packet, way)
        for packet in (REQUEST, RESPONSE)
        for way in (IN, OUT)
        if takes(packet, way, flow="tp_dst=80", direction=direction, replies=replies)
    }


def test_an_empty_flow_has_no_replies():
    assert select(Terms(direction=IN), IN).take == {()}
    assert not select(Terms(direction=IN), OUT).take
    with pytest.raises(ValueError, match="ingress or egress"):
        select(Terms(), BOTH)


@pytest.mark.parametrize("direction", [OUT, BOTH])
def test_a_source_port_is_no_way_out(direction):
    terms = {"flow": "tcp", "exclude": ("tp_dst=80",), "direction": direction}
    assert not takes(REQUEST, **terms)
    assert takes(RESPONSE, **terms)


def test_only_an_exact_exclude_is_mirrored_for_replies():
    terms = {"flow": "tcp", "direction": OUT}
    assert not takes(RESPONSE, IN, exclude=("tp_dst=80",), **terms)
    assert takes(REQUEST, IN, exclude=("tp_dst=80",), **terms)
    assert takes(RESPONSE, IN, exclude=("tp_dst=80,tcp_flags=-syn",), **terms)


@pytest.mark.parametrize(
    ("flow", "packet", "taken"),
    [
        ("tcp,tp_dst=80", "tcp,ip_frag=first,tp_dst=81", True),
        ("tcp,tp_dst=80", "tcp,ip_frag=later", True),
        ("tcp,tp_dst=80", "udp,ip_frag=later", False),
        ("tcp,tp_dst=80,nw_dst=10.0.0.1", "tcp,ip_frag=later,nw_dst=10.0.0.2", False),
        ("tcp,tp_dst=80,ip_frag=no", "tcp,ip_frag=first,tp_dst=80", False),
        ("tcp,tp_dst=80,ip_frag=not_later", "tcp,ip_frag=first", True),
        ("tcp,tp_dst=80,ip_frag=not_later", "tcp,ip_frag=later", False),
        ("conn_hash=1", "udp,ip_frag=later,conn_hash=2", True),
        ("addr_hash=1", "udp,ip_frag=later,addr_hash=2", False),
        ("tcp", "udp6,ip_frag=first", True),
        ("tcp", "tcp6,ip_frag=later", True),
        ("icmp", "udp6,ip_frag=later", False),
        ("tcp,nw_ttl=64", UNREADABLE_IPV6, True),
        ("tcp,ipv6_dst=fd00::2", UNREADABLE_IPV6, False),
        ("tcp", "dl_vlan=5,dl_type=0x8100", True),
        ("arp,dl_vlan=5", "dl_vlan=5,dl_type=0x88a8", True),
        ("arp,dl_vlan=6", "dl_vlan=5,dl_type=0x88a8", False),
    ],
)
def test_guards_against_evasion(flow, packet, taken):
    assert takes(packet, flow=flow, replies=False) == taken


@pytest.mark.parametrize(
    ("exclude", "packet", "taken"),
    [
        ("tp_dst=0-1023", "tcp,tp_dst=22", False),
        ("tp_dst=0-1023", "tcp,tp_dst=8080,ip_frag=first", True),
        ("tp_dst=0-1023,ip_frag=yes", "tcp,ip_frag=later", True),
        ("icmp_type=0", "icmp,icmp_type=8,ip_frag=first", True),
        ("conn_hash=0", "udp,conn_hash=0,ip_frag=first", True),
        ("udp", "udp,ip_frag=later", False),
        ("udp", "udp6,ip_frag=first", True),
        ("udp", UNREADABLE_IPV6, True),
        ("udp", "dl_vlan=5,dl_type=0x8100", True),
        ("nw_dst=10.0.0.1", "udp,nw_dst=10.0.0.1,ip_frag=later", False),
    ],
)
def test_an_exclude_exempts_only_what_the_switch_can_see(exclude, packet, taken):
    assert takes(packet, exclude=(exclude,)) == taken


def test_cost():
    assert cost(Terms()) == 1
    assert cost(Terms(flow="tcp", exclude=("tp_dst=22", "arp"))) == 2 + 6 + 1
    one_port = cost(Terms(flow="tp_dst=80"))
    assert one_port * limits.SOURCE_CONTRACTS <= limits.SOURCE_MATCHES


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("tp_dst=80", "one value for nw_proto"),
        ("tcp,tp_dst=80-90", "one value in a field"),
        ("nw_src=10.0.0.0/8", "one value in a field"),
        ("dl_type={arp,lldp}", "one value for dl_type"),
        ("tcp_flags={+syn,+syn-ack}", "one value for tcp_flags"),
        ("dl_type={arp,ip}", "one value for dl_type"),
    ],
)
def test_a_packet_has_single_values(text, words):
    with pytest.raises(FlowError, match=words):
        Packet.parse(text)


@pytest.mark.parametrize(
    ("flags", "taken"),
    [("syn", True), ("syn|ece|cwr", True), ("syn|ack", False), ("rst", False)],
)
def test_no_connection_opens_from_an_excluded_servers_port(flags, taken):
    ssh = ("nw_src=10.0.0.9,tcp,tp_dst=22", "nw_dst=10.0.0.9,tcp,tp_src=22")
    packet = f"tcp,nw_dst=10.0.0.9,tp_src=22,tp_dst=8080,tcp_flags={flags}"
    assert takes(packet, exclude=ssh) == taken
    assert not takes("tcp,nw_src=10.0.0.9,tp_dst=22,tcp_flags=syn", IN, exclude=ssh)


@pytest.mark.parametrize("more", ["tcp_flags=+syn", "tp_dst=1024-65535"])
def test_an_exclude_can_say_that_it_means_a_clients_port(more):
    packet = "tcp,tp_src=20,tp_dst=8080,tcp_flags=syn"
    assert not takes(packet, exclude=(f"tcp,tp_src=20,{more}",))
