"""What the wire does with replies, fragments, errors, floods and odd frames."""

import random
import time

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_RR, fragment
from scapy.layers.inet6 import (
    ICMPv6EchoReply,
    ICMPv6EchoRequest,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6PacketTooBig,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    fragment6,
)
from scapy.layers.l2 import ARP, Dot1Q, Ether

from flowtap.edge.tally import Tally
from flowtap.edge_sync import Traffic
from tests.harness.edge_wire import ACK, Rig, frame, group, rule

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
OWN = {4: "203.0.113.5", 6: "2001:db8:e::5"}
VACANT = {4: "203.0.113.99", 6: "2001:db8:e::99"}
FRIEND = {4: "198.51.100.2", 6: "2001:db8:1::2"}
STRANGER = {4: "192.0.2.66", 6: "2001:db8:2::66"}
BLOCKED = {4: "198.51.100.9", 6: "2001:db8:1::9"}
NEIGHBOUR = "203.0.113.6"
both = pytest.mark.parametrize("v", [4, 6])


def groups():
    friends = {4: "198.51.100.0/24", 6: "2001:db8:1::/48"}
    return [
        group(
            OWN[v],
            *(rule(friends[v], 6, 80), rule(friends[v], 17, 53)),
            rule(BLOCKED[v], blocks=True),
        )
        for v in (4, 6)
    ] + [group(NEIGHBOUR, project="other")]


@pytest.fixture
def rig():
    with Rig(groups()) as made:
        yield made


def ip(source, destination, **fields):
    return (IPv6 if ":" in source else IP)(src=source, dst=destination, **fields)


def pieces(source, destination, datagram):
    if ":" in source:
        whole = ip(source, destination) / IPv6ExtHdrFragment(id=7) / datagram
        return [ETHER / each for each in fragment6(whole / bytes(4000), 1280)]
    return [
        ETHER / each
        for each in fragment(ip(source, destination) / datagram / bytes(4000))
    ]


@both
@pytest.mark.parametrize("protocol", [6, 17, 132])
def test_only_the_answer_to_what_went_out_comes_in(rig, v, protocol):
    def passes(peer=STRANGER[v], port=5000, peer_port=443):
        return rig.passes(frame(peer, OWN[v], protocol, port, peer_port, ACK))

    assert not passes()
    rig.send(frame(OWN[v], STRANGER[v], protocol, 443, 5000))
    assert passes()
    assert not (passes(port=5001) or passes(peer_port=444) or passes(peer=FRIEND[v]))


@both
def test_a_ping_gets_its_answer_and_opens_nothing(rig, v):
    ask, answer = (
        (ICMP(type=8, id=3), ICMP(type=0, id=3))
        if v == 4
        else (ICMPv6EchoRequest(id=3), ICMPv6EchoReply(id=3))
    )
    inwards = ETHER / ip(STRANGER[v], OWN[v])
    assert not rig.passes(inwards / answer)
    rig.send(ETHER / ip(OWN[v], STRANGER[v]) / ask)
    assert rig.passes(inwards / answer)
    assert not rig.passes(inwards / ask)


@both
def test_fragments_pass_in_any_order_and_only_where_their_datagram_may(rig, v):
    assert all(map(rig.passes, pieces(FRIEND[v], OWN[v], UDP(dport=53))[::-1]))
    assert not rig.passes(pieces(FRIEND[v], OWN[v], UDP(dport=54))[0])
    assert not any(map(rig.passes, pieces(BLOCKED[v], OWN[v], UDP(dport=53))))
    answer = pieces(STRANGER[v], OWN[v], UDP(sport=53, dport=5000))[::-1]
    assert len(answer) > 2
    assert not any(map(rig.passes, answer))
    for piece in pieces(OWN[v], STRANGER[v], UDP(sport=5000, dport=53)):
        rig.send(piece)
    assert all(map(rig.passes, answer))


@pytest.mark.parametrize("port", [80, 81])
def test_options_and_extension_headers_hide_no_port(rig, port):
    options = ip(FRIEND[4], OWN[4], options=[IPOption_RR(routers=["0.0.0.0"] * 5)])
    headers = ip(FRIEND[6], OWN[6]) / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt()
    for head in (options, headers):
        assert rig.passes(ETHER / head / TCP(dport=port)) == (port == 80)


@both
def test_an_error_passes_if_it_is_about_a_packet_that_could_have_left(rig, v):
    def passes(peer, own_port, quoted_source=OWN[v]):
        error = ICMP(type=3, code=4) if v == 4 else ICMPv6PacketTooBig(mtu=1280)
        quoted = ip(quoted_source, peer) / TCP(sport=own_port, dport=443)
        router = "192.0.2.254" if v == 4 else "2001:db8:ffff::1"
        return rig.passes(ETHER / ip(router, OWN[v]) / error / quoted)

    assert passes(FRIEND[v], 80)
    assert not (passes(STRANGER[v], 80) or passes(FRIEND[v], 80, VACANT[v]))
    assert not passes(STRANGER[v], 5000)
    rig.send(frame(OWN[v], STRANGER[v], 6, 443, 5000))
    assert passes(STRANGER[v], 5000)


@both
def test_a_block_also_ends_what_the_vm_has_opened(rig, v):
    rig.send(frame(OWN[v], BLOCKED[v], 6, 443, 5000))
    assert not rig.passes(frame(BLOCKED[v], OWN[v], 6, 5000, 443, ACK))


def test_nobody_is_asked_for_a_vacant_address(rig):
    for target, passes in ((OWN[4], True), (VACANT[4], False), ("203.0.112.1", True)):
        assert (
            rig.passes(ETHER / ARP(psrc="203.0.112.1", pdst=target, hwsrc=ETHER.src))
            == passes
        )
    for target, passes in ((OWN[6], True), (VACANT[6], False)):
        question = ip("fe80::1", "ff02::1:ff00:5") / ICMPv6ND_NS(tgt=target)
        assert rig.passes(ETHER / question) == passes
    assert rig.passes(ETHER / ip(STRANGER[6], OWN[6]) / ICMPv6ND_NA())


def test_only_guarded_addresses_of_the_networks_vlan_are_judged():
    with Rig(groups(), vlan_id=7) as rig:
        for address, passes in (
            (VACANT[4], False),
            ("203.0.112.1", True),
            ("10.0.0.1", True),
        ):
            assert rig.passes(frame(STRANGER[4], address, 6, 80)) == passes
        for vlan, passes in ((7, False), (8, True)):
            tagged = ETHER / Dot1Q(vlan=vlan) / ip(STRANGER[4], OWN[4]) / TCP()
            assert rig.passes(tagged) == passes


def test_a_flood_and_a_servers_answers_make_no_state(rig):
    dice = random.Random(1)
    for _ in range(3000):
        peer, port = (
            f"198.51.100.{dice.randrange(10, 250)}",
            dice.randrange(1024, 65536),
        )
        rig.passes(
            frame(peer, OWN[4], dice.choice([6, 17]), dice.choice([53, 80, 81]), port)
        )
        rig.send(frame(OWN[4], peer, 6, port, 80, flags=0x12))
        rig.send(frame(OWN[4], peer, 17, port, 53))
    assert rig.wall.projects.flows == 0


def test_one_project_cannot_use_up_anothers_flows_and_loses_no_reply(rig):
    for port in range(1024, 9000):
        rig.send(frame(OWN[4], STRANGER[4], 17, 443, port))
    assert rig.wall.projects.flows == 1024
    assert rig.passes(frame(STRANGER[4], OWN[4], 17, 8999, 443))
    rig.send(frame(NEIGHBOUR, STRANGER[4], 17, 443, 5000))
    assert rig.passes(frame(STRANGER[4], NEIGHBOUR, 17, 5000, 443))
    assert not rig.passes(frame(STRANGER[4], NEIGHBOUR, 17, 5001, 443))


def test_idle_flows_are_forgotten():
    with Rig(groups(), udp_life=1) as rig:
        rig.send(frame(OWN[4], STRANGER[4], 17, 443, 5000))
        rig.send(frame(OWN[4], STRANGER[4], 6, 443, 5000))
        before = rig.wall.projects.flows
        time.sleep(1.1)
        rig.wire.forget_idle_flows()
        assert rig.wall.projects.flows == before - 1
        assert not rig.passes(frame(STRANGER[4], OWN[4], 17, 5000, 443))
        assert rig.passes(frame(STRANGER[4], OWN[4], 6, 5000, 443, ACK))


def test_a_shard_that_takes_a_project_over_lets_some_replies_in_but_no_syn():
    with Rig(groups(), doubt_rate=10) as rig:
        rig.wall.projects.divide(lambda project: project != "p")
        rig.wall.projects.divide(lambda project: True)
        assert not rig.passes(frame(STRANGER[4], OWN[4], 6, 5000))
        assert not rig.passes(frame(STRANGER[4], NEIGHBOUR, 6, 5000, 443, ACK))
        reply = frame(STRANGER[4], OWN[4], 6, 5000, 443, ACK)
        began, passed = time.monotonic(), sum(rig.passes(reply) for _ in range(1000))
        assert 10 <= passed <= 10 * (time.monotonic() - began + 2)


@pytest.mark.parametrize(
    ("settings", "blocks"), [({"enforcing": False}, False), ({"lease": 1}, True)]
)
def test_an_audit_drops_nothing_and_stale_rules_only_block(settings, blocks):
    with Rig(groups(), **settings) as rig:
        assert rig.passes(frame(STRANGER[4], OWN[4], 6, 80))
        assert rig.passes(frame(BLOCKED[4], OWN[4], 6, 80)) != blocks
        counts = Tally(rig.wire, rig.wall).packets()
        assert (counts["denied"], counts["blocked"], counts["dropped"]) == (
            1,
            1,
            blocks,
        )


def test_no_cut_off_frame_upsets_it(rig):
    whole = [
        ETHER / ip(STRANGER[6], OWN[6]) / IPv6ExtHdrHopByHop() / TCP(),
        ETHER
        / ip(STRANGER[4], OWN[4])
        / ICMP(type=3)
        / ip(OWN[4], STRANGER[4])
        / UDP(),
    ]
    for data in map(bytes, whole):
        assert not any(rig.passes(data[:size]) for size in range(18, len(data)))


def test_drops_and_heavy_hitters_are_measured(rig):
    tally = Tally(rig.wire, rig.wall)
    assert tally.drops() == []
    for count, protocol, port in ((8000, 6, 80), (800, 17, 53), (30, 6, 22)):
        for _ in range(count):
            rig.passes(frame(FRIEND[4], OWN[4], protocol, port))
    (drops,) = tally.drops()
    assert (drops.address, drops.project_id, drops.packets) == (OWN[4], "p", 30)
    assert drops.examples == [Traffic(OWN[4], FRIEND[4], 6, 22)]
    assert tally.drops() == []
    assert tally.hitters() == [
        (Traffic(OWN[4], "198.51.100.0", 6, 80), pytest.approx(8000, rel=0.1)),
        (Traffic(OWN[4], "198.51.100.0", 17, 53), pytest.approx(800, rel=0.2)),
    ]
