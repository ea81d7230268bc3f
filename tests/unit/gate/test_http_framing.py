"""HTTP is cut into the same messages however it arrives, or refused."""

import gzip
import zlib

import pytest

from flowtap.monitor.gate.errors import Unanalysable
from flowtap.monitor.gate.protocols.http.exchange import Exchange
from tests.gate.servers import chunked, request


class Listener:
    wants_body = wants_json = True

    def __init__(self):
        self.heard = []

    def http_head(self, head, now):
        self.heard.append(head.target)

    def http_body(self, data, now):
        pass

    def http_whole(self):
        pass

    def http_end(self, body, now, is_whole):
        self.heard.append(body)

    def http_response(self, status, now):
        self.heard.append(status)


def hear(requests, responses=b"", size=1 << 30):
    exchange = Exchange(Listener(), lambda verdict: None)
    for from_client, data in ((True, requests), (False, responses)):
        for at in range(0, len(data), size):
            exchange.feed(from_client, data[at : at + size], False, 0)
    return exchange.judged.heard


def post(*headers, body=b""):
    return request("POST", "/", None, *headers) + body


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_segments_make_no_difference(size):
    requests = [
        request("HEAD", "/a"),
        request("POST", "/b", b"one") + b"\r\n",
        chunked("/c", [b"t", b"wo"]).replace(b"\n2\r", b"\n2;x=y\r"),
        request("PUT", "/d", gzip.compress(b"three"), "Content-Encoding: GZIP"),
        request("PUT", "/e", zlib.compress(b"four"), "Content-Encoding: deflate"),
    ]
    responses = [
        b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 304\r\nContent-Length: 9\r\n\r\n",
        b"HTTP/1.1 201 \r\nTransfer-Encoding: chunked\r\n\r\n",
        b"1\r\n\0\r\n0\r\nA: b\r\n\r\n",
        b"HTTP/1.0 500 Oops\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
    ]
    assert hear(b"".join(requests), b"".join(responses), size) == [
        *(b"/a", b"", b"/b", b"one", b"/c", b"two", b"/d", b"three", b"/e", b"four"),
        *(200, 100, 304, 201, 500),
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
    with pytest.raises(Unanalysable):
        hear(message, size=size)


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
    with pytest.raises(Unanalysable):
        hear(request("GET", "/"), response)


def test_a_body_that_is_too_large_is_reported_before_its_end():
    assert hear(request("POST", "/", b"a" * (2 << 20))[:-1], size=60_000) == [
        b"/",
        None,
    ]


@pytest.mark.parametrize(
    ("body", "taken"),
    [
        (b' {"a": ["}\\"]", {}]} \n', b' {"a": ["}\\"]", {}]}'),
        (b'{/*{*/"user": "bob"}', b"{/"),
        ('{"user": "bob"}'.encode("utf-16"), b"\xff"),
        (b'"bob"', b'"'),
    ],
)
def test_json_is_judged_as_soon_as_a_decoder_could_have_it(body, taken):
    head = post("Content-Type: application/json", "Content-Length: 99")
    assert hear(head + taken[:-1], size=1) == [b"/"]
    assert hear(head + taken, size=1) == [b"/", taken]
    with pytest.raises(Unanalysable, match="after its JSON value"):
        hear(head + body + b"x", size=1)
