"""Without a key, rules name the server that a ClientHello asks for."""

import contextlib
import hashlib
import ssl

import pytest

from tests.harness.court import Court, document, request, why

RULES = document([request("tls", "connect", "*.example.com")])
SERVER_HELLO = b"\x16\x03\x03\x00\x26\x02\x00\x00\x22\x03\x03"
RETRY = SERVER_HELLO + hashlib.sha256(b"HelloRetryRequest").digest()


def hello(name):
    outgoing = ssl.MemoryBIO()
    context = ssl.create_default_context()
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, False, name).do_handshake()
    return outgoing.read()


def in_records(record, size):
    pieces = (record[at : at + size] for at in range(5, len(record), size))
    return b"".join(record[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


def said(*turns, size=1 << 30):
    court = Court(RULES)
    connection = court.connect("out", "tls")
    for data in turns:
        verdict = court.drip(connection, data, size, not data.startswith(SERVER_HELLO))
        if not verdict.allowed:
            break
    return why(verdict)


@pytest.mark.parametrize("size", [1, 50, 1 << 30])
@pytest.mark.parametrize("record_size", [1, 100, 16384])
def test_the_name_counts_however_it_is_cut(size, record_size):
    def asked(name):
        return said(in_records(hello(name), record_size), size=size)

    assert asked("API.example.com") is None
    assert asked("example.com.evil.test").endswith("connect example.com.evil.test")
    assert asked(None).startswith("request")


def test_a_second_hello_may_not_change_it():
    first, other = hello("a.example.com"), hello("evil.test")
    change = b"\x14\x03\x03\x00\x01\x01"
    assert said(first, RETRY, change + first, b"\x16\x03\x03\0\1x") is None
    assert "another name" in said(first, RETRY, change + other)
    assert "another name" in said(first + other)
    assert said(first, SERVER_HELLO + bytes(32), change + b"\x16\x03\x03\0\1x") is None


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01\x00\x04\x01\xff\xff\xff",
        hello("a-example.com").replace(b"a-example", b"\0.example"),
    ],
    ids=["plain", "huge", "a NUL"],
)
def test_what_is_no_plain_hello_is_refused(data):
    assert said(data).startswith("protocol")
