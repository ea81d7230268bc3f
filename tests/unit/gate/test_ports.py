"""Frames in, frames out, with the real judge and the time in the test's hands."""

import hashlib
import random
import struct

import pytest

from flowtap.model import rules
from flowtap.monitor.gate import connection
from flowtap.monitor.gate.assignments import Assignment
from flowtap.monitor.gate.batch import Batch, Hold
from flowtap.monitor.gate.judge import Alert
from flowtap.monitor.gate.packet import (
    ACK,
    FIN,
    NO_OFFLOAD,
    OFFLOAD,
    RST,
    SYN,
    Packet,
)
from flowtap.monitor.gate.ports import Ports
from flowtap.monitor.gate.quota import Quota
from flowtap.monitor.gate.records import Alerts
from flowtap.monitor.gate.zeek import Report

VM, PEER = bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2])
EVIL = b"DELETE / HTTP/1.1\r\n\r\n"


def checksum(data):
    total = sum(
        struct.unpack(f"!{(len(data) + 1) // 2}H", data + b"\0" * (len(data) % 2))
    )
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return (total ^ 0xFFFF).to_bytes(2)


def ip(protocol, data, inbound=False, tag=1, ident=0, offset=0):
    header = struct.pack("!BxHHHBB", 0x45, 20 + len(data), ident, offset, 64, protocol)
    addresses = PEER + VM if inbound else VM + PEER
    link = b"\2" * 12 + struct.pack("!HHH", 0x8100, tag | inbound << 13, 0x0800)
    return link + header + checksum(header + addresses) + addresses + data


def tcp(seq, flags, data=b"", *, ack=501, inbound=False, port=4000, tag=1, options=b""):
    ports = (80, port) if inbound else (port, 80)
    words = (5 + len(options) // 4) << 4
    head = struct.pack("!HHIIBBH", *ports, seq, ack, words, flags, 60_000)
    rest = b"\0\0" + options + data
    pseudo = VM + PEER + struct.pack("!HH", 6, 18 + len(rest))
    return ip(6, head + checksum(pseudo + head + rest) + rest, inbound, tag)


def document(**more):
    scope = {"direction": "out", "port": 80}
    return {
        "version": 1,
        "service": "front",
        "connections": [scope | {"protocol": "tcp"}, scope | {"protocol": "udp"}],
        "speaks": [scope | {"protocol": "http"}],
        **more,
    }


class Bench:
    def __init__(self, quota=None, hold=Hold.JUDGED, **more):
        self.ports, self.now = Ports(quota or Quota(1000, 1 << 26), hold), 0
        self.load(**more)

    def load(self, **more):
        parsed = (rules.parse(document(**more)),)
        self.ports.load(
            {n: Assignment(n, f"port-{n}", f"project-{n}", "", parsed) for n in (1, 2)},
            Batch(self.now),
        )

    def send(self, frame, offload=NO_OFFLOAD):
        judged, after = Batch(self.now), Batch(self.now)
        self.ports.by_tag[frame[15]].take(Packet(frame, offload), judged)
        self.ports.release(judged, after)
        return [sent[10:] for sent in judged.passed + after.passed]

    def passes(self, frame, offload=NO_OFFLOAD):
        return frame in self.send(frame, offload)

    def open(self, **fields):
        return (
            self.passes(tcp(100, SYN, **fields))
            and self.passes(tcp(500, SYN | ACK, ack=101, inbound=True, **fields))
            and self.passes(tcp(101, ACK, **fields))
        )

    def wait(self, seconds):
        self.now += seconds
        for port in self.ports.by_tag.values():
            port.table.expire(self.now)

    @property
    def table(self):
        return self.ports.by_tag[1].table


def test_a_forgotten_connection_cannot_pass_for_an_older_one():
    bench = Bench(unseen="finish")
    assert bench.open()
    bench.wait(connection.ESTABLISHED + 1)
    assert not bench.table.connections
    assert not bench.passes(tcp(101, ACK, EVIL))
    assert bench.passes(tcp(101, ACK, EVIL, port=4001))


def test_a_new_connection_cannot_hide_in_an_adopted_one():
    bench = Bench(unseen="finish")
    assert bench.passes(tcp(100, ACK))
    assert bench.open()
    assert not bench.passes(tcp(101, ACK, EVIL))


def test_new_rules_do_not_revive_a_connection_that_was_reset():
    bench = Bench()
    assert bench.open()
    assert bench.passes(tcp(105, RST))
    bench.load(linger=1)
    assert not bench.passes(tcp(101, ACK, EVIL))


def test_a_server_can_accept_a_new_syn_on_a_connection_that_it_lost():
    bench = Bench()
    assert bench.open()
    assert bench.passes(tcp(9000, SYN))
    assert bench.passes(tcp(70, SYN | ACK, ack=9001, inbound=True))
    assert bench.passes(tcp(9001, ACK, EVIL[:3], ack=71))
    assert not bench.passes(tcp(9004, ACK, EVIL[3:], ack=71))


def test_a_port_with_two_tags_has_two_sets_of_rules():
    bench, strict = Bench(), (rules.parse(document(connections=[])),)
    bench.ports.load(
        {
            1: Assignment(1, "port", "provider", "", strict),
            2: Assignment(2, "port", "tenant", "", ()),
        },
        Batch(0),
    )
    assert (bench.open(tag=1), bench.open(tag=2)) == (False, True)
    records = bench.ports.alerts.take() + bench.ports.observations(0)
    assert [(r["vlan"], r["port_id"]) for r in records] == [(1, "port")] * 2


def in_one_batch(bench, frames, *reports):
    judged, after = Batch(0), Batch(0)
    for frame in frames:
        bench.ports.by_tag[1].take(Packet(frame), judged)
    for report in reports:
        bench.ports.hear(report, after)
    bench.ports.release(judged, after)
    return [sent[10:] for sent in judged.passed + after.passed]


def test_a_script_stops_held_frames_though_their_ports_were_used_again():
    bench = Bench()
    bench.ports.load({1: Assignment(1, "port-1", "project-1", "", ())}, Batch(0))
    assert bench.open()
    frames = [tcp(101, ACK, EVIL), tcp(9000, SYN)]
    drop = Report(True, 1, (0, 6, VM, 4000, PEER, 80), b"no")
    assert frames[0] not in in_one_batch(bench, frames, drop)
    assert bench.open()


@pytest.mark.parametrize("witnessed", [True, False])
def test_a_request_ahead_of_a_denied_one_still_needs_zeek(witnessed):
    allow = {"direction": "out", "protocol": "http", "action": "GET", "target": "/"}
    bench, good = Bench(requests=[allow]), b"GET / HTTP/1.1\r\n\r\n"
    assert bench.open()
    frames = [tcp(101, ACK, good), tcp(101 + len(good), ACK, EVIL)]
    line = Report(
        False, 1, (0, 6, VM, 4000, PEER, 80), hashlib.sha256(b"GET /").digest()
    )
    sent = in_one_batch(bench, frames, *[line] * witnessed)
    assert [frame in sent for frame in frames] == [witnessed, False]


def test_multipath_tcp_is_refused():
    assert not Bench().open(options=b"\x1e\x04\x01\x01")


def test_datagrams_that_were_revoked_pass_when_allowed_again():
    bench, datagram = Bench(), ip(17, struct.pack("!HHHH", 9, 80, 8, 0))
    assert bench.passes(datagram)
    bench.load(connections=[])
    assert not bench.passes(datagram)
    bench.load()
    assert bench.passes(datagram)


def test_a_full_table_refuses_and_forgets_nothing():
    bench = Bench(Quota(20, 1 << 26))
    assert [bench.open(port=n) for n in range(1, 13)] == [True] * 10 + [False] * 2
    assert bench.open(tag=2)
    assert bench.passes(tcp(101, ACK | FIN, port=1))
    assert bench.passes(tcp(501, ACK | FIN, ack=102, inbound=True, port=1))
    bench.wait(connection.CLOSED + 1)
    assert bench.open(port=13)


def test_fragments_that_never_complete_are_bounded_and_expire():
    bench = Bench(Quota(20, 1 << 20))
    for ident in range(500):
        assert not bench.send(ip(17, bytes(1400), ident=ident, offset=0x2000))
    assert 0 < bench.table.quota.bytes <= 1 << 17
    bench.wait(31)
    assert bench.table.quota.bytes == 0


def test_a_first_fragment_must_have_all_the_headers():
    bench, syn = Bench(), tcp(100, SYN)[38:]
    assert not bench.send(ip(6, syn[:8], offset=0x2000))
    assert not bench.send(ip(6, syn[8:], offset=1))


def test_without_rules_the_odd_frames_of_a_partial_redirect_pass():
    """A redirect of some ports also takes the fragments of all others."""
    bench = Bench()
    bench.ports.load({1: Assignment(1, "port-1", "project-1", "", ())}, Batch(0))
    data = tcp(7000, ACK, b"x" * 100)[38:]
    first, last = ip(6, data[:64], offset=0x2000), ip(6, data[64:], offset=8)
    assert (bench.send(last), bench.send(first)) == ([], [first, last])
    for frame in (
        tcp(7100, ACK, b"a bad checksum")[:-1] + b"?",
        tcp(90_000, ACK, b"after what went by"),
        tcp(5, SYN | ACK, inbound=True, port=4001),
    ):
        assert bench.send(frame) == [frame]
    assert bench.ports.alerts.take() == []


def test_offloads_cannot_change_what_was_judged():
    bench = Bench()
    assert bench.open()
    frame = tcp(101, ACK, b"GET /")
    assert not bench.passes(frame, OFFLOAD.pack(1, 0, 0, 0, 38, 22))
    assert not bench.passes(frame + b"more", OFFLOAD.pack(1, 1, 0, 4, 38, 16))
    assert bench.passes(frame, OFFLOAD.pack(1, 1, 0, 4, 38, 16))


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_no_frame_upsets_the_gate_and_audit_passes_them_all(mode):
    chance, bench = random.Random(mode), Bench(mode=mode)
    for _ in range(2500):
        if chance.random() < 0.1:
            bench.open()
        inbound = chance.random() < 0.4
        own, other = (501, 101) if inbound else (101, 501)
        flags = chance.choice([ACK, ACK, ACK | FIN, RST, chance.randrange(64)])
        data = chance.choice([b"", b"GET", EVIL, chance.randbytes(9)])
        seq = own + chance.choice([0, 0, -1, 3, 1 << 20])
        frame = bytearray(tcp(seq, flags, data, ack=other, inbound=inbound))
        if chance.random() < 0.2:
            protocol, offset = (
                chance.choice([1, 6, 17, 132]),
                chance.choice([0, 1, 0x2000]),
            )
            frame = bytearray(
                ip(protocol, chance.randbytes(chance.randrange(40)), offset=offset)
            )
        elif chance.random() < 0.2:
            kind = bytes([chance.choice([0, 6, 43, 44, 58, 60])])
            rest = bytes(chance.choices([0, 1, 6, 44, 60], k=32 + 24))
            frame[16:] = b"\x86\xdd\x60\0\0\0\0\x18" + kind + b"\x40" + rest
        if chance.random() < 0.1:
            frame[chance.randrange(16, len(frame))] = chance.randrange(256)
            del frame[chance.randrange(18, 99) :]
        sent = bench.send(bytes(frame))
        if mode == "audit":
            assert sent == [frame]
    bench.wait(connection.ESTABLISHED + 1)
    assert (bench.table.quota.connections, bench.table.quota.bytes) == (0, 0)


def test_alerts_are_bounded_counted_and_have_the_standard_community_id():
    alerts = Alerts()
    flow = {"src_ip": "128.232.110.120", "src_port": 34855, "protocol": "tcp"}
    for number in range(1000):
        what = {"rule": "request", "severity": "high", "verdict": "blocked"}
        alert = Alert(
            ts=0, port_id="p", detail=str(number), dst_ip="66.35.250.204", dst_port=80,
            **flow, **what,
        )  # fmt: skip
        alerts.add(7, "p", alert)
    records = alerts.take()
    assert (len(records), sum(record["count"] for record in records)) == (101, 1000)
    assert records[0]["community_id"] == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="


@pytest.mark.parametrize(("pause", "allowed"), [(9, True), (11, False)])
def test_a_fin_from_the_client_alone_ends_its_request(pause, allowed):
    get = {"protocol": "http", "action": "GET", "target": "/"}
    ways = [{"direction": "in"}, {"direction": "out"}]
    bench = Bench(
        connections=ways,
        speaks=[way | {"protocol": "http"} for way in ways],
        requests=[get | ways[0] | {"kind": "k"}, get | ways[1] | {"serving": "k"}],
    )
    good, port, batch = b"GET / HTTP/1.1\r\n\r\n", bench.ports.by_tag[1], Batch(0)
    for frame in (
        tcp(100, SYN, inbound=True, port=81),
        tcp(500, SYN | ACK, ack=101, port=81),
        tcp(101, ACK | FIN, good, inbound=True, port=81),
    ):
        port.take(Packet(frame), batch)
    bench.wait(pause)
    assert bench.open()
    port.take(Packet(tcp(101, ACK, good)), Batch(bench.now))
    assert [a["rule"] for a in bench.ports.alerts.take()] == ["request"] * (not allowed)


def test_without_rules_what_zeek_cannot_be_shown_is_dropped():
    bench = Bench()
    bench.ports.load({1: Assignment(1, "port-1", "project-1", "", ())}, Batch(0))
    assert bench.open()
    data = tcp(101, ACK, EVIL)[38:]
    last = ip(6, data[8:], offset=1)
    nested = last[:16] + b"\x86\xdd\x60\0\0\0\0\x28\0\x40" + bytes(32 + 40)
    for frame in (ip(6, data[:8], offset=0x2000), last, last, nested):
        assert not bench.send(frame)
    assert {(a["verdict"], a["detail"]) for a in bench.ports.alerts.take()} == {
        ("blocked", "a first fragment without all of the headers"),
        ("blocked", "too many IPv6 extension headers"),
    }


@pytest.mark.parametrize(
    ("hold", "waiting"),
    [
        (Hold.EVERYTHING, {"client", "server", "datagram"}),
        (Hold.JUDGED, {"client", "server"}),
        (Hold.REQUESTS, {"client"}),
    ],
)
def test_zeek_sees_each_frame_and_scripts_decide_which_wait(hold, waiting):
    bench = Bench(hold=hold)
    assert bench.open()
    for name, frame in {
        "client": tcp(101, ACK, b"GET"),
        "server": tcp(501, ACK, ack=101, inbound=True),
        "datagram": ip(17, struct.pack("!HHHH", 4000, 80, 8, 0)),
    }.items():
        batch = Batch(0)
        bench.ports.by_tag[1].take(Packet(frame), batch)
        assert batch.shown == [frame]
        waits = name in waiting
        assert (len(batch.held), len(batch.passed)) == (waits, not waits), name
