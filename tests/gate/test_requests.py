"""HTTP rules, between real TCP stacks."""

import gzip
import json
import socket
import threading
import time

import pytest

from tests.gate import policy
from tests.gate.rig import CLIENT, PATIENCE, SERVER, SERVER6, SINK
from tests.gate.servers import (
    Forbidden,
    Web,
    ask,
    chunked,
    ending,
    is_refused,
    request,
    response,
)
from tests.harness import http2
from tests.harness.waiting import holds

BOTH = {10: policy.web("out"), 11: policy.web("in")}
FORBIDDEN = request("DELETE", "/users/bob")


def ended(server, client_port):
    return holds(lambda: server.ends.get(client_port), PATIENCE, 0.01)


@pytest.mark.parametrize(("tag", "address"), [(10, SERVER), (11, SERVER6)])
def test_a_forbidden_request_gets_a_403_and_its_server_a_reset(gate, red, tag, address):
    gate.assign({tag: BOTH[tag]})
    gate.forget_alerts()
    with red.connect(address=address) as client:
        port = client.getsockname()[1]
        assert ask(client, request("POST", "/ok", b"hello")) == b"hello"
        with pytest.raises(Forbidden) as refusal:
            ask(client, FORBIDDEN)
    assert ended(red.web, port) == "reset"
    assert red.web.begun == [("POST", "/ok")]
    alert = gate.alert("/users/bob", vlan=tag, port_id=f"port-{tag}", src_port=port)
    assert (alert["rule"], alert["verdict"]) == ("request", "blocked")
    assert alert["community_id"].startswith("1:")
    assert alert["rule"] in str(refusal.value)


def test_a_403_cannot_pass_for_the_answer_to_an_earlier_request(gate, red):
    gate.assign(BOTH)
    with red.connect(SINK) as client:
        port = client.getsockname()[1]
        client.sendall(request("GET", "/ok"))
        assert holds(lambda: red.sink.received[port], PATIENCE, 0.01)
        assert ending(client, FORBIDDEN) == (b"", True)


def test_the_same_connection_of_another_tenant_is_not_touched(gate, red, blue):
    gate.assign({**BOTH, 20: policy.web("out", [("DELETE", "/users/*")])})
    with red.connect(source_port=4001) as one, blue.connect(source_port=4001) as two:
        two.sendall(FORBIDDEN[:9])
        assert is_refused(one, FORBIDDEN)
        two.sendall(FORBIDDEN[9:])
        response(two)
    assert (red.web.begun, blue.web.begun) == ([], [("DELETE", "/users/bob")])


def test_pipelined_requests_are_judged_one_by_one(gate, red):
    gate.assign(BOTH)
    allowed = [
        request("GET", "/ok/1"),
        chunked("/ok/2", [b"a"]),
        request("HEAD", "/ok"),
    ]
    with red.connect() as client:
        client.sendall(b"".join(allowed * 10))
        assert holds(lambda: len(red.web.requests) == 30, PATIENCE)
        assert is_refused(client, allowed[0] + FORBIDDEN + allowed[0])
    assert ("DELETE", "/users/bob") not in red.web.begun


def test_honest_habits_pass(gate, red):
    gate.assign(BOTH)
    gate.forget_alerts()
    big = bytes(range(256)) * 12_000
    with red.connect() as client:
        assert ask(client, request("GET", "/ok/" + "x" * 7000)) == b""
        assert (
            ask(client, request("POST", "/ok", big, "Content-Type: image/png")) == big
        )
        assert ask(client, request("HEAD", "/ok", b"ab")) == b""
        assert ask(client, chunked("/ok", [b"a" * 5000, b"b"])) == b"a" * 5000 + b"b"
        zipped = request("POST", "/ok", gzip.compress(b"z"), "Content-Encoding: gzip")
        assert ask(client, zipped) == b"z"
        form = b"--x\r\nContent-Type: text/plain\r\n\r\na\nb\r\n--x--\r\n"
        kind = "Content-Type: multipart/form-data; boundary=x"
        assert ask(client, request("POST", "/ok", form, kind)) == form
        client.sendall(request("POST", "/ok", b"late", "Expect: 100-continue")[:-4])
        assert b" 100 " in client.recv(999)
        client.sendall(b"late")
        assert response(client) == b"late"
        for byte in request("POST", "/ok", b"slow"):
            client.sendall(bytes([byte]))
            time.sleep(0.001)
        client.shutdown(socket.SHUT_WR)
        assert response(client) == b"slow"
        assert client.recv(1) == b""
    assert gate.alerts() == []


def post(*headers, body=b""):
    return request("POST", "/ok", None, *headers) + body


CHUNKED = "Transfer-Encoding: chunked"
BOMB = gzip.compress(bytes(8 << 20))
AMBIGUOUS = {
    "both Content-Length": post("Content-Length: 5", CHUNKED, body=b"0\r\n\r\n"),
    "more than once": post("Content-Length: 0", "Content-Length: 2", body=b"ab"),
    "without a carriage return": b"GET /ok HTTP/1.1\nHost: shop\n\n",
    "folded": post("X: y", " Content-Length: 2", body=b"ab"),
    "chunk size": post(CHUNKED, body=b"0x1\r\na\r\n0\r\n\r\n"),
    "longer than it says": post(CHUNKED, body=b"1\r\nabc\r\n0\r\n\r\n"),
    "CONNECT": request("CONNECT", "db:3306"),
    "HTTP/2": http2.PREFACE + http2.SETTINGS + http2.headers(1, b"\x82"),
    "not an HTTP/1 request": b"GET /ok\r\n",
    "TLS": b"\x16\x03\x01\x00\xa5\x01\x00\x00\xa1\x03\x03",
    "bomb": request("POST", "/ok", BOMB, "Content-Encoding: gzip"),
    "with request_in_body": request("GET", "/ok", FORBIDDEN),
    "over 64 KiB": post(*[f"X-{n}: {'y' * 1000}" for n in range(70)]),
}


def test_what_has_two_readings_never_completes(gate, red):
    gate.assign({11: policy.web("in", [("*", "/**")])})
    gate.forget_alerts()
    for name, message in AMBIGUOUS.items():
        with red.connect(SINK) as client:
            port = client.getsockname()[1]
            assert is_refused(client, message), name
        assert ended(red.sink, port) == "reset", name
        assert len(red.sink.received.pop(port, b"")) < len(message), name
    for name in AMBIGUOUS:
        gate.alert(name, rule="protocol", verdict="blocked")


def test_a_request_cannot_be_completed_by_closing(gate, red):
    gate.assign(BOTH)
    with red.connect() as client:
        port = client.getsockname()[1]
        client.sendall(FORBIDDEN[:-2])
        client.shutdown(socket.SHUT_WR)
        assert is_refused(client)
    assert ended(red.web, port) == "reset"
    assert red.web.begun == []


def test_a_head_is_judged_without_waiting_for_its_body(gate, red):
    gate.assign(BOTH)
    with red.connect() as client:
        assert is_refused(client, request("DELETE", "/users/bob", b"never")[:-5])
    assert red.web.begun == []


ALICE, BOB = (json.dumps({"user": name}).encode() for name in ("alice", "bob"))
JSON = "Content-Type: application/json"


def in_pieces(message, size):
    return [message[at : at + size] for at in range(0, len(message), size)]


DISGUISES = {
    "plain": lambda body: [request("POST", "/bill", body, JSON)],
    "split": lambda body: in_pieces(request("POST", "/bill", body, JSON), 3),
    "chunked": lambda body: in_pieces(chunked("/bill", in_pieces(body, 2), JSON), 40),
    "gzipped": lambda body: in_pieces(
        request("POST", "/bill", gzip.compress(body), JSON, "Content-Encoding: gzip"), 9
    ),
    "large": lambda body: [request("POST", "/bill", b" " * 300_000 + body, JSON)],
    "escaped": lambda body: [
        request("POST", "/%62ill", body.replace(b"u", b"\\u0075"), JSON)
    ],
}


@pytest.fixture
def renting(gate, red):
    """Alice's rental is being served by the client's VM."""
    gate.assign({10: policy.billing()})
    listener = red.client.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("", 80))
    listener.listen()
    front, done = Web(listener), threading.Event()
    front.answer = lambda path, body: done.wait() and b""
    with red.server.socket() as caller:
        caller.settimeout(PATIENCE)
        caller.connect((CLIENT, 80))
        caller.sendall(request("POST", "/rent", ALICE, JSON))
        assert holds(lambda: front.requests, PATIENCE, 0.01)
        yield
        done.set()
        response(caller)
    front.close()


def send_slowly(client, pieces):
    for piece in pieces:
        client.sendall(piece)
        time.sleep(0.002)


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_body_is_judged_the_same_in_any_disguise(red, renting, disguise):
    def bill(body):
        with red.connect() as client:
            try:
                send_slowly(client, DISGUISES[disguise](body))
                return json.loads(response(client))
            except (ConnectionResetError, BrokenPipeError, Forbidden):
                return None

    assert [bill(BOB), bill(ALICE), bill(ALICE)] == [None, {"user": "alice"}, None]
    assert [json.loads(body) for *_, body in red.web.requests] == [{"user": "alice"}]


@pytest.mark.parametrize(
    "message",
    [
        request("POST", "/bill", BOB + b"  ", JSON)[:-1],
        chunked("/bill", [BOB], JSON)[:-5],
        request("POST", "/bill", b"\xef\xbb\xbf" + BOB + b" ", JSON)[:-1],
        request("POST", "/bill", b" " * (2 << 20) + BOB, JSON),
        request("POST", "/bill", b'{"user": "alice", "user": "bob"}', JSON),
    ],
    ids=[
        "last byte withheld",
        "last chunk withheld",
        "BOM",
        "oversize",
        "duplicate key",
    ],
)
def test_no_server_gets_to_read_an_unjudged_value(red, renting, message):
    with red.connect(SINK) as client:
        port = client.getsockname()[1]
        assert is_refused(client, message)
    assert ended(red.sink, port) == "reset"
    assert b"bob" not in red.sink.received.pop(port, b"")


def test_audit_logs_what_would_be_blocked_and_blocks_nothing(gate, red):
    gate.assign({10: policy.web("out", mode="audit")})
    gate.forget_alerts()
    with red.connect() as client:
        ask(client, FORBIDDEN)
        ask(client, AMBIGUOUS["without a carriage return"])
        ask(client, FORBIDDEN)
    with red.connect(5002) as client:
        ask(client, FORBIDDEN)
    for rule in ("request", "protocol", "connection"):
        gate.alert(rule=rule, verdict="logged")
    assert {alert["verdict"] for alert in gate.alerts()} == {"logged"}
    assert len(red.web.requests) == 3


def test_text_in_rules_and_requests_stays_text(gate, red):
    nasty = 'x" + exit(1) + "@load'
    gate.assign({10: policy.web("out", [("GET", "/ok"), ("GET", f"/{nasty}")])})
    with red.connect() as client:
        ask(client, request("GET", "/ok?%0adone%201%20T%0a%25s%25d"))
        assert is_refused(client, request("GET", "/%22;print%22%1b[2J"))
    gate.alert("[2J", verdict="blocked")
    assert gate.network.probe()
