"""A port may connect to what its resolver has told it for a peer's name."""

import random

import dns.message
import dns.rcode
import dns.rrset
import pytest

from flowtap.model import limits
from flowtap.model.rules import leases
from flowtap.model.rules.lookups import Packet, Tcp
from tests.harness.court import OWN, Court, flow, why

RESOLVER, API = "10.0.0.53", "192.0.2.7"
ENDS = OWN, 40000, RESOLVER
SYN, ACK, URG = 2, 16, 32
RULES = {
    "version": 1,
    "service": "shop",
    "resolvers": [RESOLVER],
    "names": {"pay": ["api.example.com"], "files": ["*.cdn.example"]},
    "connections": [
        {"direction": way, "peer": peer, "protocol": "tcp", "port": port}
        for peer, port in (("pay", 443), ("files", 80))
        for way in ("in", "out")
    ],
}
LIMITED = RULES | {"lookups": ["*.internal"]}


def query(name, kind="A"):
    return dns.message.make_query(name, kind, id=7)


def answer(name, *records):
    made = dns.message.make_response(query(name))
    for record in records:
        owner, ttl, kind, value = record.split()
        made.answer.append(dns.rrset.from_text(owner, int(ttl), "IN", kind, value))
    return made.to_wire()


def framed(wire):
    return len(wire).to_bytes(2) + wire


class Port(Court):
    def __init__(self, rules=RULES, protocol=17):
        super().__init__(rules)
        asking = flow("out", 53, protocol, RESOLVER)
        self.dns, _ = self.judge.connect("port", asking, self.now)
        assert self.dns.is_lookup
        if protocol == 6:
            self.hear(False, b"", Tcp(99, 1000, SYN | ACK))

    def hear(self, asks, payload, tcp=None):
        return self.dns.look_up(Packet(asks, ENDS, payload, tcp), self.now)

    def resolve(self, name, *records):
        assert self.hear(True, query(name).to_wire()).allowed
        assert self.hear(False, answer(name, *records)).allowed

    def opens(self, address=API, port=443, way="out"):
        made = flow(way, port, peer=address)
        return self.judge.connect("port", made, self.now)[1].allowed


def test_an_address_is_its_names_services_for_outgoing_connections():
    port = Port()
    assert not port.opens()
    port.resolve("API.Example.com", f"api.example.com. 300 A {API}")
    assert port.opens() and not port.opens(port=80) and not port.opens(way="in")
    port.resolve("a.b.cdn.example", f"a.b.cdn.example. 300 A {API}")
    assert port.opens() and port.opens(port=80)


@pytest.mark.parametrize(("ttl", "holds"), [(0, 35), (300, 305)])
def test_it_expires_for_new_connections_only(ttl, holds):
    port = Port()
    port.resolve("api.example.com", f"api.example.com. {ttl} A {API}")
    port.now += holds - 1
    older, verdict = port.judge.connect("port", flow("out", 443, peer=API), port.now)
    port.now += 2
    assert verdict.allowed and not port.opens()
    assert older not in dict(port.load(LIMITED))


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("cdn.example", f"cdn.example. 60 A {API}"),
        ("evil.test", f"api.example.com. 60 A {API}"),
        ("api.example.com", f"evil.test. 60 A {API}"),
        (r"x\.cdn.example", rf"x\.cdn.example. 60 A {API}"),
        ("api.example.com", "api.example.com. 60 A 169.254.169.254"),
    ],
)
def test_what_was_not_asked_for_or_allowed_teaches_nothing(name, record):
    port = Port()
    port.resolve(name, record)
    assert not any(port.opens(record.split()[-1], number) for number in (80, 443))


def test_an_answer_needs_its_question():
    port, told = Port(), answer("api.example.com", f"api.example.com. 60 A {API}")
    port.hear(False, told)
    port.hear(True, query("api.example.com").to_wire())
    port.hear(False, b"\0\1" + told[2:])
    assert not port.opens()
    # As if the rest were in a later fragment.
    port.hear(False, told[:7] + b"\2" + told[8:] + b"\xc0")
    assert port.opens()


def test_a_cache_may_ask_for_an_alias_by_itself():
    port = Port(LIMITED)
    alias = "api.example.com. 900 CNAME edge.test."
    port.resolve("api.example.com", alias, f"edge.test. 40 A {API}")
    port.resolve("db.internal", "db.internal. 900 CNAME db.test.")
    assert port.opens()
    port.now += 50
    assert not port.opens()
    port.resolve("edge.test", "edge.test. 40 AAAA 2001:db8::1")
    port.resolve("db.test")
    assert port.opens("2001:db8::1")
    port.now += 900
    assert not port.hear(True, query("edge.test").to_wire()).allowed


def test_a_limit_answers_other_names_itself():
    verdict = Port(LIMITED).hear(True, (asked := query("x.evil.test", "TXT")).to_wire())
    assert why(verdict) == "lookup: no rule lets the port look up x.evil.test"
    reply = dns.message.from_wire(verdict.reply)
    assert asked.is_response(reply) and reply.rcode() == dns.rcode.NXDOMAIN
    audited = Port(LIMITED | {"mode": "audit"}).hear(True, asked.to_wire())
    assert audited.allowed and audited.alerts[0].request == "x.evil.test"


def test_a_limit_refuses_what_is_no_plain_question():
    two, update = query("db.internal"), query("db.internal")
    two.question += query("evil.test").question
    update.set_opcode(5)
    for wire in (two.to_wire(), update.to_wire(), b"", b"\xff" * 40):
        assert not Port(LIMITED).hear(True, wire).allowed
        assert Port().hear(True, wire).allowed


@pytest.mark.parametrize("seed", range(20))
def test_tcp_is_read_however_it_is_cut_and_repeated(seed):
    chance, port = random.Random(seed), Port(LIMITED, 6)

    def send(asks, stream, first):
        at = 0
        while at < len(stream):
            start = max(at + chance.choice([-3, 0, 0, 0, 5]), 0) % len(stream)
            piece = stream[start : start + chance.randint(1, 30)]
            verdict = port.hear(asks, piece, Tcp(first + start, 0, ACK))
            if verdict.alerts:
                return at
            if verdict.allowed:
                at = max(at, start + len(piece))
        return at

    good = framed(query("api.example.com").to_wire())
    told = framed(answer("api.example.com", f"api.example.com. 60 A {API}"))
    assert (send(True, good, 1000), send(False, told, 100)) == (len(good), len(told))
    assert port.opens()
    bad = framed(query("evil.test").to_wire())
    assert send(True, good + bad, 1000) < len(good + bad)


@pytest.mark.parametrize("trick", ["other bytes", "urgent", "a new start"])
def test_tcp_cannot_show_the_resolver_another_question(trick):
    port = Port(LIMITED, 6)
    good, bad = (framed(query(n).to_wire()) for n in ("db.internal", "db.external"))
    assert port.hear(True, good, Tcp(1000, 0, ACK)).allowed
    if trick == "a new start":
        port.hear(True, b"", Tcp(999, 0, SYN))
        port.hear(False, b"", Tcp(99, 1000, SYN | ACK))
    again = (good, Tcp(1000, 0, URG)) if trick == "urgent" else (bad, Tcp(1000, 0, ACK))
    assert not port.hear(True, *again).allowed


def test_a_record_of_another_class_is_no_address():
    port, told = Port(), answer("api.example.com", f"api.example.com. 60 A {API}")
    port.hear(True, query("api.example.com").to_wire())
    assert port.hear(False, told[:-12] + b"\0\x09" + told[-10:]).allowed
    assert not port.opens()


def test_damaged_answers_do_no_harm():
    chance, port = random.Random(1), Port()
    records = "api.example.com. 9 CNAME a.test.", "a.test. 9 CNAME api.example.com."
    told = answer("api.example.com", *records, f"b.test. 9 A {API}")
    for _ in range(2000):
        damaged = bytearray(told[: chance.randint(3, 2 * len(told))])
        damaged[chance.randrange(2, len(damaged))] = chance.randrange(256)
        port.hear(True, query("api.example.com").to_wire())
        assert port.hear(False, bytes(damaged)).allowed


def test_the_node_can_tell_what_the_gate_did_not_see():
    port = Port()
    many = [leases.Lease("api.example.com", f"192.0.2.{n}", 60 + n) for n in range(99)]
    for payload in leases.announcements(many, 61.5):
        assert len(payload) <= 1200
        port.judge.announce("port", payload + bytes(9), port.now)
    assert [port.opens(each.target) for each in many] == [False] * 2 + [True] * 97


def test_a_lease_in_use_outlasts_a_flood_of_others():
    held = leases.Leases()
    held.add(leases.Lease("db", "first", 10))
    for n in range(limits.LEASES + 50):
        held.note_use("first", 100 + n)
        held.add(leases.Lease("files", str(n), 50 + n))
    targets = {each.target for each in held}
    assert len(targets) == limits.LEASES and "first" in targets and "0" not in targets
    held.forget_idle(100 + limits.LEASES + leases.IDLE_SECONDS)
    assert [each.target for each in held] == ["first"]
