"""Crafted segments and fragments against a real kernel, judged by what it delivers."""

import itertools

import pytest
from scapy.layers.inet import IPOption_LSRR, fragment
from scapy.layers.inet6 import (
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
)

from tests.gate import policy
from tests.gate.crafted import Crafted
from tests.gate.rig import SERVER
from tests.gate.servers import request
from tests.harness.waiting import holds

GOOD, EVIL = request("GET", "/ok/1"), request("GET", "/evil")
END = len(GOOD)
_idents = itertools.count(1)


@pytest.fixture(scope="module", params=[10, pytest.param(11, marks=pytest.mark.slow)])
def loaded(shared_gate, request):
    rules = policy.web("out" if request.param == 10 else "in")
    shared_gate.assign({request.param: rules, request.param + 10: rules})


@pytest.fixture
def peer(loaded, gate, red):
    gate.forget_alerts()
    peers = []

    def make(tenant=red, **options):
        peers.append(Crafted(tenant, **options))
        return peers[-1]

    yield make
    for made in peers:
        made.link.close()


def fragments(client, tcp, size=24, ident=None):
    ident = ident or next(_idents)
    if not client.ipv6:
        return fragment(client.ip(id=ident) / tcp, size)
    data = bytes(client.ip() / IPv6ExtHdrDestOpt() / tcp)[40:]
    size += 8
    return [
        client.ip()
        / IPv6ExtHdrHopByHop()
        / IPv6ExtHdrFragment(nh=60, id=ident, offset=at // 8, m=at + size < len(data))
        / data[at : at + size]
        for at in range(0, len(data), size)
    ]


@pytest.mark.parametrize("message", [GOOD, EVIL], ids=["allowed", "forbidden"])
def test_reordered_and_repeated_segments(peer, message):
    client = peer().open()
    for start, end in ((20, END), (8, 14), (8, 14), (10, 25), (0, 3), (0, 9)):
        client.send(start, message[start:end])
    if message is GOOD:
        assert client.delivers(GOOD)
    else:
        assert client.both_were_reset()
        # The gate may read the first bytes alone, or together with the rest.
        assert client.delivered in (b"GET", b"")


def test_a_denial_sticks(peer):
    client = peer().open()
    client.send(0, EVIL)
    assert client.both_were_reset()
    for message in (EVIL, GOOD):
        client.send(0, message)
        assert client.was_reset()
    assert client.delivered == b""


def test_a_changed_retransmission(gate, peer):
    client = peer().open()
    # Linux drops a segment with a signature that it does not expect.
    client.send(0, GOOD, options=[(19, bytes(16))])
    client.send(0, EVIL)
    assert client.both_were_reset()
    assert client.delivered == b""
    gate.alert("/evil", rule="request")


@pytest.mark.parametrize(("early", "late"), [(EVIL, GOOD), (GOOD, EVIL)], ids=[1, 2])
@pytest.mark.parametrize("filled", [9, END])
def test_changed_bytes_beyond_a_hole_have_one_reading(peer, early, late, filled):
    client = peer().open()
    client.send(4, early[4:])
    client.send(0, late[:filled])
    client.send(END, EVIL)
    assert client.both_were_reset()
    assert GOOD.startswith(client.delivered)


def test_acknowledged_bytes_are_not_sent_again_but_are_answered(peer):
    client = peer().open()
    client.send(0, GOOD[:9])
    client.acknowledged(9)
    client.send(8, b"\0")
    client.acknowledged(9)
    client.send(0, EVIL[:9] + GOOD[9:])
    assert client.delivers(GOOD)


def test_a_gap(gate, peer):
    client = peer().open()
    client.send(0, GOOD, ack=client.ack + 500)
    assert client.both_were_reset()
    assert client.delivered == b""
    gate.alert("a gap")


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_bad_checksum_hides_nothing(gate, peer, ipv6):
    client = peer(ipv6=ipv6).open()
    client.send(0, GOOD, chksum=0x1234)
    client.send(0, EVIL)
    assert client.both_were_reset()
    assert client.delivered == b""
    gate.alert("/evil", rule="request")


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_first_frame_with_a_bad_checksum_is_reported(gate, peer, ipv6):
    peer(ipv6=ipv6).send(-1, flags="S", chksum=0x1234)
    gate.alert("a bad checksum")


def test_data_outside_the_window_is_dropped_and_ends_nothing(gate, peer):
    client = peer().open()
    client.send(1 << 28, EVIL)
    client.send(-(1 << 28), EVIL, ack=7)
    client.send(1 << 28, flags="R")
    client.send(0, GOOD)
    assert client.delivers(GOOD)
    gate.alert("outside the window")


@pytest.mark.parametrize("message", [GOOD, EVIL], ids=["allowed", "forbidden"])
def test_the_data_of_a_syn_counts_only_when_it_is_sent_again(peer, message):
    client = peer()
    client.send(-1, message, flags="SEC", options=[("TFO", (1, 2))])
    answer = client.acknowledged(0)
    assert str(answer.flags) == "SA"
    client.ack = answer.seq + 1
    client.send(0)
    client.send(0, message)
    if message is GOOD:
        assert client.delivers(GOOD)
    else:
        assert client.both_were_reset()
        assert client.delivered == b""


def test_data_that_overtakes_the_handshake(peer):
    client = peer(port=5000)
    client.emit(client.ip() / client.tcp(-1, flags="S"))
    client.ack = client.expect(lambda tcp: tcp.flags.S).seq + 1
    client.send(0, EVIL)
    assert client.was_reset()
    assert client.tenant.web.begun == []


def test_urgent_data(gate, peer):
    client = peer().open()
    # The server would take the "k" out of the stream.
    client.send(0, GOOD, flags="AU", urgptr=7)
    assert client.both_were_reset()
    assert client.delivered == b""
    gate.alert("urgent")


def test_data_after_a_reset_that_the_server_ignores(gate, peer):
    client = peer().open()
    client.send(5, flags="R")
    client.send(0, EVIL)
    assert client.both_were_reset()
    assert client.delivered == b""


def test_data_after_a_fin_that_the_server_ignores(gate, peer):
    client = peer().open()
    client.send(0, flags="AF", options=[(19, bytes(16))])
    client.send(0, EVIL)
    assert client.was_reset()
    assert client.delivered == b""
    gate.alert("/evil", rule="request")


def test_data_after_a_fin(peer):
    client = peer().open()
    client.send(0, GOOD, flags="AF")
    client.expect(lambda tcp: tcp.flags.F)
    client.ack += 1
    client.send(END + 1)
    for at in (END, END + 1, 0):
        client.send(at, EVIL)
    assert holds(lambda: client.tenant.sink.ends.get(client.own_port)) == "closed"
    assert client.delivered == GOOD


def test_a_second_syn_does_not_move_the_stream(peer):
    client = peer().open()
    client.send(0, GOOD)
    client.acknowledged(END)
    client.send(END + 5000, flags="S")
    client.send(END, GOOD)
    assert client.delivers(GOOD * 2)
    client.send(2 * END, EVIL)
    assert client.both_were_reset()
    assert client.delivered == GOOD * 2


def test_a_new_syn_after_a_forged_reset_does_not_free_the_old_connection(peer):
    client = peer().open()
    client.send(5, flags="R")
    client.send(-1, flags="S")
    client.send(0, EVIL)
    assert client.was_reset()
    assert client.delivered == b""


def test_ports_can_be_used_again(peer):
    first = peer().open()
    first.send(0, EVIL)
    assert first.both_were_reset()
    second = peer(own_port=first.own_port, seq=77).open()
    second.send(0, GOOD)
    assert second.delivers(GOOD)
    second.send(END, flags="R")
    third = peer(own_port=first.own_port, seq=99_000).open()
    third.send(0, GOOD)
    assert third.delivers(GOOD)


@pytest.mark.parametrize("ipv6", [False, True])
def test_fragments_are_judged_whole_and_by_tag(peer, blue, ipv6):
    good = peer(ipv6=ipv6).open()
    evil = peer(blue, ipv6=ipv6, own_port=good.own_port).open()
    ident = next(_idents)
    pairs = zip(
        fragments(good, good.tcp(0, GOOD), ident=ident),
        fragments(evil, evil.tcp(0, EVIL), ident=ident),
        strict=True,
    )
    for of_good, of_evil in reversed(list(pairs)):
        good.emit(of_good)
        evil.emit(of_evil)
    assert good.delivers(GOOD)
    assert evil.both_were_reset()
    assert evil.delivered == b""


@pytest.mark.parametrize("ipv6", [False, True])
def test_overlapping_fragments(gate, peer, ipv6):
    client, ident = peer(ipv6=ipv6).open(), next(_idents)
    good = fragments(client, client.tcp(0, GOOD), ident=ident)
    evil = fragments(client, client.tcp(0, EVIL), ident=ident)
    client.emit(evil[1], *good[1:], good[0])
    gate.alert("overlapping fragments")
    assert client.delivered == b""


def test_extension_headers_hide_nothing(gate, peer):
    client = peer(ipv6=True).open()
    options = client.ip() / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt()
    client.emit(options / IPv6ExtHdrFragment(id=5) / client.tcp(0, GOOD))
    assert client.delivers(GOOD)
    client.emit(client.ip() / IPv6ExtHdrRouting() / client.tcp(END, GOOD))
    client.emit(options / client.tcp(END, EVIL))
    assert client.both_were_reset()
    assert client.delivered == GOOD
    gate.alert("routing header")


def test_a_source_route(gate, peer):
    client = peer().open()
    route = IPOption_LSRR(routers=[SERVER])
    client.emit(client.ip(options=[route]) / client.tcp(0, GOOD))
    gate.alert(rule="protocol")
    assert client.delivered == b""
