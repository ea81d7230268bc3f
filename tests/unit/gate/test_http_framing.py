"""HTTP is cut into the same messages however it arrives, or refused."""

import contextlib
import gzip
import random
import zlib

import h11
import pytest

from flowtap.monitor.gate.protocols.budget import Budget, Meter
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.http.exchange import Exchange
from flowtap.monitor.gate.protocols.reader import Settlement
from tests.gate.servers import chunked, request
from tests.harness.court import Court, document, why
from tests.harness.court import request as rule


def hear(requests, responses=b"", size=1 << 30):
    """Each whole request's method, path and body, and each answered one's number."""
    exchange, heard = Exchange(Meter(Budget()), is_client=False), []
    for from_client, data in ((True, requests), (False, responses)):
        for at in range(0, len(data), size):
            for event in exchange.feed(from_client, data[at : at + size]):
                if isinstance(event, Settlement):
                    heard.append(event.receipt)
                elif event.problem:
                    raise event.problem
                elif not (one := event.operations[0]).is_partial():
                    body = one.body.content(False) if one.body else b""
                    heard.append((one.action, one.target, body))
    return heard


def cause(requests, responses=b"", size=1 << 30):
    """Why it is denied under the widest rule."""
    court = Court(document([rule("http", "*", "/**")]))
    connection = court.connect("out", "http")
    return why(court.drip(connection, requests, size)) or why(
        court.drip(connection, responses, size, from_client=False)
    )


def post(*headers, body=b""):
    return request("POST", "/", None, *headers) + body


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_segments_make_no_difference(size):
    requests = [
        request("HEAD", "/a"),
        request("POST", "/b", b"one") + b"\r\n",
        chunked("/c", [b"t", b"wo"]).replace(b"\n2\r", b'\n2;x=y;z="a; b"\r'),
        request("PUT", "/d", gzip.compress(b"three"), "Content-Encoding: GZIP"),
        request("BREW", "/e", zlib.compress(b"four"), "Content-Encoding: deflate"),
    ]
    responses = [
        b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 304\r\nContent-Length: 9\r\n\r\n",
        b"HTTP/1.1 201 \r\nTransfer-Encoding: chunked\r\n\r\n",
        b"1\r\n\0\r\n0\r\nA: b\r\n\r\n",
        b"HTTP/1.0 500 Oops\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
    ]
    assert hear(b"".join(requests), b"".join(responses), size) == [
        *(("HEAD", "/a", b""), ("POST", "/b", b"one"), ("POST", "/c", b"two")),
        *(("PUT", "/d", b"three"), ("BREW", "/e", b"four")),
        *(0, 1, 2, 3),
    ]


CHUNKED, GZIPPED = "Transfer-Encoding: chunked", "Content-Encoding: gzip"


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    "message",
    [
        *(post(f"Content-Length: {n}") for n in ("+1", "1, 1", "0x1", "01", "", "1 1")),
        *(post(f"Transfer-Encoding: {c}") for c in ("identity", "gzip, chunked", "")),
        post("Content-Length : 1"),
        post("Content_Length: 1"),
        post("Content-Length: 0", "content-length: 0"),
        post("Host: other"),
        post("X: a\rContent-Length: 1"),
        post("X: a\0"),
        post("\tfolded"),
        post("X:", " folded"),
        post("X: a\nY: b"),
        post("Upgrade: websocket", "Content-Length: 1"),
        post("Upgrade: websocket") + post(),
        post("Upgrade: h2c", "Content-Length: 99", body=b"PRI * HTTP/2.0"),
        post().replace(b"HTTP/1.1", b"RTSP/1.0"),
        post().replace(b"1.1", b"2.0"),
        post().replace(b" /", b"  /"),
        post(CHUNKED, body=b'1;a="\\""\r\n'),
        post(CHUNKED, body=b"0" * 16 + b"1\r\n"),
        post(CHUNKED).replace(b"1.1", b"1.0"),
        *(post(CHUNKED, body=line + b"\r\n") for line in (b"-1", b"1 ", b'1;a="b')),
        post(CHUNKED, body=b"1\na"),
        post(CHUNKED, body=b"f" * 17 + b"\r\n"),
        post(CHUNKED, body=b"0\r\nX-User: bob\r\n\r\n"),
        request("POST", "/", gzip.compress(b"a") * 2, GZIPPED),
        request("POST", "/", gzip.compress(b"a")[:-1], GZIPPED),
        request("POST", "/", b"plain text", GZIPPED),
        request("POST", "/", b"a", "Content-Encoding: br"),
        request("POST", "/", b"\r\n" * 50 + request("DELETE", "/")),
        request("GET", "/a b"),
        request("GET", "/").replace(b" /", b"\t/"),
        request("connect", "db:1"),
        request("GET", "/") * 101,
        b"\x00\x01binary",
    ],
    ids=lambda message: repr(message[-30:]),
)
def test_a_request_with_two_readings_is_refused(message, size):
    assert cause(message, size=size).startswith("protocol: ")


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.1 101 Switching Protocols\r\n",
        b"HTTP/1.1 204 No Content\r\n\r\n" * 2,
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"SSH-2.0-OpenSSH\r\n",
    ],
)
def test_so_is_such_a_response(response):
    assert cause(request("GET", "/"), response).startswith("protocol: ")


FAULTS = {
    "both Content-Length": post("Content-Length: 5", CHUNKED, body=b"0\r\n\r\n"),
    "more than once": post("Content-Length: 0", "Content-Length: 2", body=b"ab"),
    "without a carriage return": b"GET /ok HTTP/1.1\nHost: shop\n\n",
    "folded": post("X: y", " Content-Length: 2", body=b"ab"),
    "chunk size": post(CHUNKED, body=b"0x1\r\na\r\n0\r\n\r\n"),
    "longer than it says": post(CHUNKED, body=b"1\r\nabc\r\n0\r\n\r\n"),
    "CONNECT": request("CONNECT", "db:3306"),
    "HTTP/2": post() + b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "not an HTTP/1 request": b"GET /ok\r\n",
    "TLS": b"\x16\x03\x01\x00\xa5\x01\x00\x00\xa1\x03\x03",
    "bomb": request("POST", "/", gzip.compress(bytes(8 << 20)), GZIPPED),
    "with request_in_body": request("GET", "/", request("DELETE", "/")),
    "over 64 KiB": post(*[f"X-{n}: {'y' * 1000}" for n in range(70)]),
    "headers over": b"GET /" + b"a" * 70_000,
    "over 16384 bytes": request("GET", "/" + "a" * 17_000),
}


@pytest.mark.parametrize("size", [3, 1 << 30])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_refusal_names_the_fault_and_says_what_to_do(fault, size):
    text = cause(FAULTS[fault], size=size)
    assert fault in text
    assert any(verb in text.partition("; ")[2] for verb in ("allow", "send", "add"))


@pytest.mark.parametrize("size", [1, 1 << 30])
@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.0 404 No\r\n\r\n",
        b"HTTP/1.1 199 Odd\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
    ],
)
def test_the_answer_to_a_head_has_no_body(response, size):
    full = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\na\r\n\r\nb"
    requests = (request("GET", "/") + request("HEAD", "/")) * 2
    assert hear(requests, (full + response) * 2, size)[4:] == [0, 1, 2, 3]


def test_headers_are_limited_only_by_their_size():
    assert cause(post(*["A: b"] * 10_000)) is None


def test_what_follows_connection_close_is_still_judged():
    first = request("GET", "/a", None, "Connection: close")
    assert [target for _, target, _ in hear(first + post())] == ["/a", "/"]


def as_h11_reads(data):
    found = []
    while data := data.lstrip(b"\r\n"):
        server = h11.Connection(h11.SERVER)
        server.receive_data(data)
        head, body = server.next_event(), b""
        while isinstance(event := server.next_event(), h11.Data):
            body += event.data
        if not isinstance(event, h11.EndOfMessage):
            break
        found.append((head.method.decode(), body))
        data = server.trailing_data[0]
    return found


def test_whatever_passes_is_read_alike_by_another_parser():
    chance, passed = random.Random(0), 0
    honest = b"".join(
        [
            request(
                "POST", "/a", b"one", "X: y", "Upgrade: h2c", "Connection: upgrade"
            ),
            chunked("/b", [b"t", b"wo"]),
            request("GET", "/c"),
        ]
    ).replace(b"Host: shop", b"Host:")
    for _ in range(3000):
        data, at = bytearray(honest), chance.randrange(len(honest))
        marks = chance.choices(b"\r\n\t :;,01\0a", k=chance.randrange(3))
        data[at : at + chance.randrange(3)] = marks
        readings = []
        for size in (1 << 30, chance.randint(1, 9)):
            try:
                readings.append([(m, b) for m, _, b in hear(bytes(data), size=size)])
            except Unreadable:
                readings.append(None)
        assert readings[0] == readings[1], data
        if readings[0] is not None:
            # It insists on a Host header, and on more than we do in other ways.
            with contextlib.suppress(h11.RemoteProtocolError):
                assert as_h11_reads(bytes(data)) == readings[0], data
                passed += 1
    assert passed > 300
