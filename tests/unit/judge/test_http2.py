"""HTTP/2 is held to the same rules as HTTP/1, however it is framed."""

import random

import hpack
import pytest
from hyperframe import frame as frames

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.http2 import compression, floods, session
from tests.harness import http2
from tests.harness.court import RENT, Court, document, integrity, message, request, why
from tests.harness.http2 import JSON, Http2, continuation, data, head, headers, reset

ITEMS = request("http", "*", "/items/{id}")
BILL = request("http", "POST", "/bill", kind="bill")
BOUND = document([RENT, BILL, ITEMS], [integrity("bill", "json:user")])
SIZES = pytest.mark.parametrize("size", [1, 7, 1 << 30])
H2C = [("Connection", "Upgrade, HTTP2-Settings"), ("Upgrade", "h2c")]
SWITCHING = b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n"


def client(size=1 << 30, rules=BOUND):
    return Http2(Court(rules), size=size)


@SIZES
def test_a_request_needs_its_rule(size):
    one = client(size)
    assert one.ask("GET /items/1") is one.ask("PUT /items/2", b"x" * 100) is None
    assert one.ask("GET /admin") == "request: no rule allows GET /admin"


@pytest.mark.parametrize("seed", range(40))
def test_framing_changes_no_verdict(seed):
    chance = random.Random(seed)
    user = chance.choice(["alice", "mallory"])
    one = client(chance.choice([1, 3, 50, 1 << 30]))
    one.court.serve({"user": "alice"})
    block = one.encode(head("POST /bill", *JSON), huffman=chance.random() < 0.5)
    body = b'{"note": "a", "user": "%b"}' % user.encode()
    extras = chance.choice([{}, {"pad_length": 9}, {"depends_on": 0, "pad_length": 0}])
    cut, split = chance.randrange(len(block)), chance.randrange(len(body))
    cause = one.send(
        headers(1, block[:cut], ends=False, is_whole=False, **extras),
        continuation(1, block[cut:]),
        data(1, body[:split], ends=False, pad_length=chance.randrange(256)),
        frames.PingFrame().serialize(),
        headers(3, one.encode(head("GET /items/1"))),
        data(1, body[split:]),
    )
    assert (cause is None) if user == "alice" else cause.startswith("integrity")


def test_the_last_byte_of_a_forbidden_head_is_held_whatever_pads_it():
    one = client()
    whole = one.opening(head("GET /admin"), pad_length=20)
    assert one.send(whole[:-21]) is None
    assert one.send(whole[-21:-20])


def test_a_request_is_served_until_its_own_answer():
    court = Court(BOUND)
    server = Http2(court, "in")
    for user in ("alice", "bob"):
        assert server.ask("POST /rent", {"user": user}, JSON) is None
    server.answer(3)
    assert court.call("POST /bill", {"user": "bob"}).startswith("integrity")
    assert court.call("POST /bill", {"user": "alice"}) is None


@SIZES
def test_an_upgrade_is_followed(size):
    court = Court(BOUND)
    connection, encode = court.connect("out", "http"), client().encode
    assert court.drip(connection, message("GET /items/1", b"", H2C), size).allowed
    assert court.drip(connection, SWITCHING + http2.SETTINGS, size, False).allowed
    opening = http2.PREFACE + http2.SETTINGS + headers(3, encode(head("GET /items/2")))
    assert court.drip(connection, opening, size).allowed
    forbidden = headers(5, encode(head("GET /admin")))
    assert "GET /admin" in why(court.drip(connection, forbidden, size))


def test_a_preface_behind_an_offer_that_was_not_taken_is_refused():
    court = Court(BOUND)
    early = message("GET /items/1", b"", H2C) + http2.PREFACE
    assert "not upgraded" in why(court.drip(court.connect("out", "http"), early, 999))


def with_pseudo(name, value):
    return list((dict(head("GET /items/1")) | {name: value}).items())


SMUGGLED = {
    "a line in a value": head("GET /items/1", ("a", "b\r\n\r\nGET /admin HTTP/1.1")),
    "a line in a name": head("GET /items/1", ("a: b\r\nc", "d")),
    "a colon in a name": head("GET /items/1", ("transfer-encoding: chunked", "")),
    "capitals": head("GET /items/1", ("Transfer-Encoding", "chunked")),
    "chunks": head("GET /items/1", ("transfer-encoding", "chunked")),
    "an upgrade": head("GET /items/1", ("upgrade", "websocket")),
    "a false length": head("GET /items/1", ("content-length", "5")),
    "two lengths": head("GET /items/1", *[("content-length", "0")] * 2),
    "two paths": head("GET /items/1", (":path", "/admin")),
    "a late path": [*head("GET /items/1")[:3], ("a", "b"), (":path", "/items/1")],
    "no path": head("GET /items/1")[:3],
    "another host": head("GET /items/1", ("host", "admin")),
    "a request in the method": with_pseudo(":method", "GET /admin HTTP/1.1\r\nx: "),
    "a request in the path": with_pseudo(":path", "/items/1 HTTP/1.1\r\n\r\nGET /a"),
    "a path in the scheme": with_pseudo(":scheme", "http://shop/admin?"),
    "a path in the authority": with_pseudo(":authority", "shop/admin?"),
    "a dot segment": with_pseudo(":path", "/items/.."),
    "a tunnel": with_pseudo(":method", "CONNECT"),
    "a protocol": with_pseudo(":protocol", "websocket"),
}


@pytest.mark.parametrize("fields", SMUGGLED.values(), ids=SMUGGLED)
def test_what_would_mean_more_in_http_1_is_refused(fields):
    one = client()
    assert one.send(one.opening(fields)).startswith("protocol")


OPEN = headers(1, client().encode(head("PUT /items/1")), ends=False)
DISORDERLY = {
    "trailers": [OPEN, headers(1, b"\x82")],
    "an even stream": [headers(2, b"\x82")],
    "data on no stream": [data(5, b"a")],
    "data after the end": [OPEN, data(1, b"a"), data(1, b"b")],
    "a broken block": [headers(1, b"\x82", is_whole=False), reset(1)],
    "a stray continuation": [continuation(1, b"\x82")],
    "an unknown index": [headers(1, b"\xff\x7f")],
    "a push": [frames.PushPromiseFrame(1, 2, b"", flags=["END_HEADERS"]).serialize()],
    "too much padding": [b"\0\0\1\0\x08\0\0\0\1\x09"],
}


@pytest.mark.parametrize("pieces", DISORDERLY.values(), ids=DISORDERLY)
def test_frames_out_of_order_are_refused(pieces):
    assert client().send(*pieces).startswith("protocol")


def test_a_body_longer_than_it_says_is_refused():
    cause = client().ask("PUT /items/1", b"abc", [("content-length", "2")])
    assert "content-length" in cause


@pytest.mark.parametrize("ending", ["reset", "close"])
def test_a_body_that_a_rule_needs_cannot_be_cut_short(ending):
    one = client()
    one.court.serve({"user": "alice"})
    opening = one.opening(head("POST /bill", *JSON), ends=False)
    assert one.send(opening, data(1, b'{"user": "mallory"', ends=False)) is None
    if ending == "reset":
        assert "within its body" in one.send(reset(1))
    else:
        assert not one.connection.hang_up(True, one.court.now).allowed


def cancelled(one, count):
    for _ in range(count):
        if cause := one.send(one.opening(head("GET /items/1")), reset(one.stream)):
            return cause
    return None


def test_rapid_resets_are_refused_and_slow_ones_are_not():
    assert "were reset" in cancelled(client(), floods.RESETS + 1)
    patient = client()
    for _ in range(3):
        assert cancelled(patient, floods.RESETS - 1) is None
        patient.court.now += 10


def test_resets_that_the_server_is_made_to_send_count_too():
    one, causes = client(), set()
    for _ in range(floods.RESETS + 1):
        one.ask("GET /items/1")
        causes.add(one.server(reset(one.stream)))
    assert any("were reset" in cause for cause in causes - {None})


@pytest.mark.parametrize(
    "frame",
    [
        frames.PingFrame().serialize(),
        frames.PriorityFrame(3, 1).serialize(),
        http2.SETTINGS,
        data(1, b"", ends=False),
    ],
)
def test_a_flood_of_empty_frames_is_refused(frame):
    assert client().send(OPEN, frame * (floods.IDLE_FRAMES // 2)) is None
    assert "flood" in client().send(OPEN, frame * (floods.IDLE_FRAMES + 1))


def test_endless_headers_are_refused():
    start = headers(1, b"", is_whole=False)
    assert "in over" in client().send(start, continuation(1, b"", False) * 100)
    assert "64 KiB" in client().send(start, continuation(1, bytes(16000), False) * 5)


def test_a_small_block_that_stands_for_a_huge_head_is_refused():
    one = client()
    block = one.encode(head("GET /items/1", ("a", "b" * 3000)))
    assert "64 KiB" in one.send(headers(1, block + b"\xbe" * 10_000))


def test_unfinished_requests_are_limited_and_finished_ones_cost_nothing():
    one, other = client(), client()
    for _ in range(session.MAX_STREAMS):
        assert one.ask("GET /items/1") is other.ask("GET /items/1") is None
        other.answer(other.stream)
        one.court.now = other.court.now = one.court.now + 0.01
    assert "unfinished" in one.ask("GET /items/1")
    assert other.connection.buffered < 20_000


@pytest.mark.parametrize("seed", range(5))
def test_headers_are_decoded_as_the_library_does(seed):
    chance, refused = random.Random(seed), 0
    fields = head("GET /a?b=1", ("x-id", "0123abcd" * 20), ("x", bytes(range(256))))
    for _ in range(300):
        encoder, theirs, ours = hpack.Encoder(), hpack.Decoder(), compression.Decoder()
        theirs.max_allowed_table_size = compression.MAX_TABLE
        for _ in range(4):
            encoder.header_table_size = chance.choice([0, 250, 4096, 4096, 4096])
            block = bytearray(
                encoder.encode(chance.sample(fields, 4), chance.random() < 0.7)
            )
            if chance.random() < 0.3:
                block[chance.randrange(len(block))] = chance.randrange(256)
            try:
                expected = theirs.decode(bytes(block), raw=True)
            except hpack.HPACKError:
                with pytest.raises(Unreadable):
                    ours.decode(bytes(block))
                refused += 1
                break
            assert [(f.name, f.value) for f in ours.decode(bytes(block))] == expected
    assert 20 < refused < 250


def test_an_audit_reports_and_reads_on():
    one = client(rules=BOUND | {"mode": "audit"})
    for path in ("/admin", "/secret"):
        assert one.ask(f"GET {path}") is None
        assert [alert.request for alert in one.verdict.alerts] == [f"GET {path}"]


@pytest.mark.parametrize("body", [b"user=alice", b"user=mallory", b""])
def test_a_body_of_its_full_length_is_judged_without_the_streams_end(body):
    one = client(rules=document([RENT, BILL], [integrity("bill", "form:user")]))
    one.court.serve({"user": "alice"})
    form = ("content-type", "application/x-www-form-urlencoded")
    fields = head("POST /bill", form, ("content-length", str(len(body))))
    cause = one.send(one.opening(fields, ends=False), data(1, body, ends=False))
    assert (cause is None) is (body == b"user=alice")
