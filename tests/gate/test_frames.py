"""Frames in, frames out, with the real kernel and the time in the test's hands."""

import random
import struct

import pytest

from flowtap.model import rules
from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.wire import connection
from flowtap.monitor.gate.wire.backlog import Hold
from flowtap.monitor.gate.wire.packet import ACK, FIN, OFFLOAD, RST, SYN, Packet
from flowtap.monitor.gate.wire.quota import Quota
from tests.gate.bench import Bench, Member, document, ip, passed, tcp

EVIL = b"DELETE / HTTP/1.1\r\n\r\n"
GOOD = b"GET / HTTP/1.1\r\n\r\n"
GET = {"protocol": "http", "action": "GET", "target": "/"}
DATAGRAM = ip(17, struct.pack("!HHHH", 9, 80, 8, 0))
RULELESS = {1: Assignment(1, "port-1", "project-1", "", ())}


@pytest.fixture(scope="module")
def member():
    made = Member()
    yield made
    made.close()


@pytest.fixture
def start(member, monkeypatch):
    benches = []

    def make(*args, **more):
        benches.append(Bench(member, monkeypatch, *args, **more))
        return benches[-1]

    yield make
    for bench in benches:
        bench.close()


def parsed(frames):
    return [Packet(frame).parse() for frame in frames]


def test_a_forgotten_connection_cannot_pass_for_an_older_one(start):
    bench = start(unseen="finish")
    assert bench.open()
    assert bench.wait(connection.ESTABLISHED + 1) == []
    assert not bench.port.table.connections
    assert not bench.passes(tcp(101, ACK, EVIL))
    assert bench.passes(tcp(101, ACK, EVIL, port=4001))


def test_a_connection_that_only_the_kernel_hears_of_is_not_forgotten(start):
    bench = start(speaks=[])
    assert bench.open()
    bench.wait(connection.ONE_SIDED + 1)
    assert bench.passes(tcp(101, ACK, EVIL))
    assert bench.alerts("rule") == []


def test_a_new_connection_cannot_hide_in_an_unseen_one(start):
    bench = start(unseen="finish")
    for _ in range(5):
        assert bench.passes(tcp(100, ACK))
    assert bench.open()
    assert not bench.passes(tcp(101, ACK, EVIL))


@pytest.mark.parametrize("seq", [101, 105])
def test_new_rules_do_not_revive_a_connection_that_was_reset(start, seq):
    bench = start()
    assert bench.open()
    assert bench.passes(tcp(seq, RST))
    bench.load(linger=1)
    assert not bench.passes(tcp(101, ACK, EVIL))


def test_a_server_can_accept_a_new_syn_on_a_connection_that_it_lost(start):
    bench = start()
    assert bench.open()
    assert bench.passes(tcp(9000, SYN))
    assert bench.passes(tcp(70, SYN | ACK, ack=9001, inbound=True))
    assert bench.passes(tcp(9001, ACK, EVIL[:3], ack=71))
    assert not bench.passes(tcp(9004, ACK, EVIL[3:], ack=71))


def test_the_last_of_several_syn_cookies_counts_until_the_client_takes_one(start):
    bench = start()
    assert bench.passes(tcp(100, SYN))
    for cookie in (500, 500, 900):
        assert bench.passes(tcp(cookie, SYN | ACK, ack=101, inbound=True))
    assert bench.passes(tcp(101, ACK, b"GET", ack=901))
    assert not bench.passes(tcp(700, SYN | ACK, ack=101, inbound=True))
    assert bench.alerts("detail") == []


def test_a_port_with_two_tags_has_two_sets_of_rules(start):
    bench, strict = start(), (rules.parse(document(connections=[])),)
    bench.assign(
        {
            1: Assignment(1, "port", "provider", "", strict),
            2: Assignment(2, "port", "tenant", "", ()),
        }
    )
    assert (bench.open(tag=1), bench.open(tag=2)) == (False, True)
    records = bench.ports.alerts.take() + bench.ports.observations(0.0)
    assert [(r["vlan"], r["port_id"]) for r in records] == [(1, "port")] * 2


def test_the_ends_of_a_stream_agree_only_on_what_a_stand_in_can_do(start):
    mss, scale, sack = b"\2\4\5\xb4", b"\1\3\3\7", b"\1\1\4\2"
    multipath, timestamps = b"\x1e\4\1\1", b"\1\1\x08\x0a" + bytes(8)
    options = multipath + mss + timestamps + scale + sack
    (syn,) = parsed(start().send(tcp(100, SYN | 0xC0, options=options)))
    syn.verify()
    assert (syn.flags, syn.frame[syn.transport + 20 :]) == (SYN, mss + scale + sack)


def test_no_end_hears_of_an_ack_before_the_other_has_sent_it(start):
    bench = start(requests=[GET | {"direction": "out"}])
    assert bench.open()
    (onward,) = parsed(bench.send(tcp(101, ACK, GOOD)))
    assert onward.payload == GOOD
    answer = tcp(501, ACK, ack=101 + len(GOOD), inbound=True)
    assert [each.ack for each in parsed(bench.send(answer))] == [101 + len(GOOD)]


def test_a_request_ahead_of_a_denied_one_goes_before_the_reset(start):
    bench = start(hold=Hold.JUDGED, requests=[GET | {"direction": "out"}])
    assert bench.open()
    frames = [tcp(101, ACK, GOOD), tcp(101 + len(GOOD), ACK, EVIL)]
    assert [bench.offer(frame) for frame in frames] == [[], []]
    first, *rest = parsed(bench.release())
    assert first.payload == GOOD
    assert {(each.flags, each.inbound) for each in rest} == {(RST, False), (RST, True)}


def test_a_quiet_server_is_roused_before_the_gate_speaks_for_it(start):
    way = {"direction": "in"}
    bench = start(connections=[way], speaks=[way | {"protocol": "http"}])
    assert bench.open(inbound=True)
    bench.wait(40)
    (probe,) = parsed(bench.send(tcp(101, ACK, EVIL, inbound=True)))
    assert (probe.inbound, probe.flags, probe.seq) == (True, ACK, 100)
    assert parsed(bench.wait(0))[0].payload.startswith(b"HTTP/1.1 403 ")


def test_a_guests_own_vlan_stays_on_its_streams(start):
    def inside(frame):
        return frame[:16] + struct.pack("!HH", 0x8100, 77) + frame[16:]

    bench = start(requests=[GET | {"direction": "out"}])
    assert bench.passes(inside(tcp(100, SYN)))
    assert bench.passes(inside(tcp(500, SYN | ACK, ack=101, inbound=True)))
    assert bench.passes(inside(tcp(101, ACK, GOOD)))
    assert not bench.passes(inside(tcp(101 + len(GOOD), ACK, EVIL)))


def test_a_migrations_rarp_passes_like_arp(start):
    bench = start()
    for kind, passes in ((0x0806, True), (0x8035, True), (0x88B5, False)):
        frame = DATAGRAM[:16] + kind.to_bytes(2) + bytes(46)
        assert bench.send(frame) == [frame] * passes
        assert len(bench.alerts()) == (not passes)


def test_a_script_stops_held_frames_though_their_ports_were_used_again(start):
    bench = start(hold=Hold.JUDGED)
    bench.assign(RULELESS)
    assert bench.open()
    frames = [tcp(101, ACK, EVIL), tcp(9000, SYN)]
    assert [bench.offer(frame) for frame in frames] == [[], []]
    (named,) = bench.port.table.connections.values()
    bench.port.drop(named, "no", 0.0)
    assert frames[0] not in bench.release()
    assert bench.open()


def test_datagrams_that_were_revoked_pass_when_allowed_again(start):
    bench = start()
    for _ in range(5):
        assert bench.passes(DATAGRAM)
    bench.load(connections=[])
    assert not bench.passes(DATAGRAM)
    bench.load()
    assert bench.passes(DATAGRAM)


@pytest.mark.parametrize("quota", [(20, 1 << 26, 1000), (1000, 1 << 26, 20)])
def test_a_full_table_refuses_and_forgets_nothing(start, quota):
    bench = start(Quota(*quota))
    assert [bench.open(port=n) for n in range(1, 13)] == [True] * 10 + [False] * 2
    assert bench.open(tag=2)
    assert bench.passes(tcp(101, ACK | FIN, port=1))
    assert bench.passes(tcp(501, ACK | FIN, ack=102, inbound=True, port=1))
    assert bench.passes(tcp(102, ACK, ack=502, port=1))
    bench.wait(1)
    assert [bench.open(port=n) for n in (13, 14)] == [True, False]
    assert bench.passes(tcp(101, ACK, b"GET", port=2))


def test_a_lost_last_ack_is_made_up_for_after_the_sockets_have_gone(start):
    bench, fin = start(), tcp(501, ACK | FIN, ack=102, inbound=True)
    assert bench.open()
    ending = [tcp(101, ACK | FIN), fin, tcp(102, ACK, ack=502)]
    assert all(map(bench.passes, ending))
    bench.wait(1)
    assert bench.port.site.quota.streams == 0
    assert all(map(bench.passes, ending[1:]))
    assert not bench.passes(tcp(102, ACK, EVIL, ack=502))


def test_fragments_that_never_complete_are_bounded_and_expire(start):
    bench = start(Quota(20, 1 << 20, 20))
    for ident in range(200):
        assert not bench.send(ip(17, bytes(1400), ident=ident, offset=0x2000))
    assert 0 < bench.port.site.quota.reader_bytes <= 1 << 17
    bench.wait(31)
    assert bench.port.site.quota.reader_bytes == 0


def test_a_first_fragment_must_have_all_the_headers(start):
    bench, syn = start(), tcp(100, SYN)[38:]
    assert not bench.send(ip(6, syn[:8], offset=0x2000))
    assert not bench.send(ip(6, syn[8:], offset=1))


@pytest.mark.parametrize("hold", [None, Hold.JUDGED])
def test_without_rules_the_odd_frames_of_a_partial_redirect_pass(start, hold):
    """A redirect of some ports also takes the fragments of all others."""
    bench = start(hold=hold)
    bench.assign(RULELESS)
    data = tcp(7000, ACK, b"x" * 100)[38:]
    first, last = ip(6, data[:64], offset=0x2000), ip(6, data[64:], offset=8)
    assert sorted(bench.send(last) + bench.send(first)) == sorted([first, last])
    for frame in (
        tcp(7100, ACK, b"a bad checksum")[:-1] + b"?",
        tcp(90_000, ACK, b"after what went by"),
        tcp(5, SYN | ACK, inbound=True, port=4001),
    ):
        assert bench.send(frame) == [frame]
    assert bench.alerts() == []


def test_offloads_cannot_change_what_was_judged(start):
    bench = start()
    assert bench.open()
    frame = tcp(101, ACK, b"GET /")
    # What a sender leaves in the field of an unfinished checksum.
    begun = Packet(frame).parse().pseudo_header_sum(25) % 0xFFFF
    frame = frame[:54] + begun.to_bytes(2) + frame[56:]
    assert not bench.send(frame, OFFLOAD.pack(1, 0, 0, 0, 38, 22))
    sent = bench.send(frame, OFFLOAD.pack(1, 1, 0, 4, 38, 16))
    assert b"".join(each.payload for each in parsed(sent)) == b"GET /"
    # Segmenting makes payload of what follows the packet.
    longer = tcp(106, ACK, b" HTTP")[:54] + frame[54:58] + b" HTTP/1.1\r\n\r\n"
    sent = bench.send(longer, OFFLOAD.pack(1, 1, 0, 4, 38, 16))
    assert b"\r\n\r\n" not in b"".join(each.payload for each in parsed(sent))


def test_an_offloaded_checksum_cannot_move_a_cached_flow_to_another_port(start):
    bench = start()
    for _ in range(5):
        assert bench.passes(DATAGRAM)
    assert not bench.send(DATAGRAM, OFFLOAD.pack(1, 0, 0, 0, 38, 2))


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_no_frame_upsets_the_gate(start, mode, caplog):
    chance, bench = random.Random(mode), start(mode=mode)
    for _ in range(2500):
        if chance.random() < 0.1:
            bench.open()
        inbound = chance.random() < 0.4
        own, other = (501, 101) if inbound else (101, 501)
        flags = chance.choice([ACK, ACK, ACK | FIN, RST, chance.randrange(64)])
        data = chance.choice([b"", b"GET", EVIL, chance.randbytes(9)])
        seq = own + chance.choice([0, 0, -1, 3, 1 << 20, 1 << 28])
        frame = bytearray(tcp(seq, flags, data, ack=other, inbound=inbound))
        if chance.random() < 0.2:
            protocol = chance.choice([1, 6, 17, 132])
            data = chance.randbytes(chance.randrange(40))
            frame = bytearray(ip(protocol, data, offset=chance.choice([0, 1, 0x2000])))
        elif chance.random() < 0.2:
            kind = bytes([chance.choice([0, 6, 43, 44, 58, 60])])
            rest = bytes(chance.choices([0, 1, 6, 44, 60], k=32 + 24))
            frame[16:] = b"\x86\xdd\x60\0\0\0\0\x18" + kind + b"\x40" + rest
        if chance.random() < 0.1:
            frame[chance.randrange(16, len(frame))] = chance.randrange(256)
            del frame[chance.randrange(24, 99) :]
        is_read = any(each.is_read for each in bench.port.table.connections.values())
        sent = bench.send(bytes(frame))
        if mode == "enforce":
            assert not any(EVIL in each for each in sent)
        elif not is_read and not flags & SYN:
            assert sent == [frame]
        if chance.random() < 0.02:
            bench.wait(1)
    bench.wait(2)
    bench.wait(connection.ESTABLISHED + 1)
    quota = bench.port.site.quota
    assert (quota.connections, quota.streams, quota.reader_bytes) == (0, 0, 0)
    assert (bench.port.site.tag.share.held, caplog.text) == (0, "")


@pytest.mark.parametrize(("pause", "allowed"), [(9, True), (11, False)])
def test_a_fin_from_the_client_alone_ends_its_request(start, pause, allowed):
    ways = [{"direction": "in"}, {"direction": "out"}]
    bench = start(
        connections=ways,
        speaks=[way | {"protocol": "http"} for way in ways],
        requests=[GET | ways[0] | {"kind": "k"}, GET | ways[1] | {"serving": "k"}],
    )
    assert bench.open(inbound=True, port=81)
    bench.send(tcp(101, ACK | FIN, GOOD, inbound=True, port=81))
    bench.wait(pause)
    assert bench.open()
    assert bench.passes(tcp(101, ACK, GOOD)) == allowed
    assert bench.alerts("rule") == [("request",)] * (not allowed)


def test_without_rules_what_scripts_cannot_be_shown_is_dropped(start):
    bench = start(hold=Hold.JUDGED)
    bench.assign(RULELESS)
    assert bench.open()
    data = tcp(101, ACK, EVIL)[38:]
    last = ip(6, data[8:], offset=1)
    nested = last[:16] + b"\x86\xdd\x60\0\0\0\0\x28\0\x40" + bytes(32 + 40)
    for frame in (ip(6, data[:8], offset=0x2000), last, last, nested):
        assert not bench.send(frame)
    assert set(bench.alerts("verdict", "detail")) == {
        ("blocked", "a first fragment without all of the headers"),
        ("blocked", "too many IPv6 extension headers"),
    }


@pytest.mark.parametrize(
    ("hold", "waiting"),
    [
        (Hold.EVERYTHING, {"client", "server", "datagram"}),
        (Hold.JUDGED, {"client", "server"}),
        (Hold.REQUESTS, {"client"}),
        (Hold.NOTHING, set()),
    ],
)
def test_an_inspector_sees_all_and_its_scripts_decide_what_waits(start, hold, waiting):
    bench = start(hold=hold, requests=[GET | {"direction": "out"}])
    assert bench.open()
    answer = tcp(501, ACK, b"HTTP/1.1", ack=101 + len(GOOD), inbound=True)
    frames = [("client", tcp(101, ACK, GOOD)), ("server", answer)]
    for name, frame in (*frames, *[("datagram", DATAGRAM)] * 5):
        bench.shown.clear()
        before, after = bench.offer(frame), bench.release()
        assert passed(frame, after if name in waiting else before), name
        assert not passed(frame, before if name in waiting else after), name
        assert passed(frame, bench.shown), name
