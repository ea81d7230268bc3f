"""``_method`` in a body needs its opt-in, wherever the segments end."""

import gzip

import pytest

from tests.harness.court import Court, document, message, request
from tests.harness.overrides import (
    FIELD,
    HONEST,
    JSON,
    OVERRIDE,
    OVERRIDING,
    PARTS,
    objection,
    parts,
)

SIZES = (1, 7, 61, 1 << 30)
# Neither Rack 2 nor Laravel obeys these, but other servers decode them.
DECODED = {
    "gzipped JSON": (JSON, gzip.compress(b'{"_method": "PUT"}'), "gzip"),
    "gzipped parts": (PARTS, gzip.compress(parts(OVERRIDE)), "gzip"),
    "a byte order mark": (JSON, b'\xef\xbb\xbf{"_method": "PUT"}'),
    "RFC 2231": (PARTS, parts(FIELD[:-1] + b"*=utf-8'en'%5Fm%65thod")),
    "ISO 2022": (PARTS, parts(FIELD + b'"_me\x1b(Bthod"')),
}


@pytest.mark.parametrize("name", OVERRIDING | DECODED)
def test_an_override_needs_its_opt_in(name):
    sent = (OVERRIDING | DECODED)[name]
    for size in SIZES:
        assert 'add "with method_override"' in str(objection(*sent, size=size))
    assert objection(*sent, accepts=["method_override"]) is None
    assert objection(*sent, verb="PUT") is None


@pytest.mark.parametrize("name", HONEST)
def test_what_only_looks_like_one_passes(name):
    assert {objection(*HONEST[name], size=size) for size in SIZES} == {None}


@pytest.mark.parametrize(
    ("media", "start", "filler", "end"),
    [
        (JSON, b'{"a": "', b"{", b'", "_method":'),
        (JSON, b'{"_method"', b" ", b":"),
        (PARTS, b"--XyZ\r\n" + FIELD, b"[", b'_method"'),
        (PARTS, b"--XyZ\r\n" + FIELD + b"_me\0", b"x", b'\nthod"'),
        (PARTS, b"", b"--XyZ\r\nA:\r\n\r\n", b"--XyZ\r\n" + OVERRIDE),
    ],
)
def test_a_body_of_any_size_is_searched_and_not_kept(media, start, filler, end):
    court = Court(document([request("http", "POST", "/a")]))
    connection = court.connect("out", "http")
    body = start + filler * (1_100_000 // len(filler)) + end
    data = message("POST /a", body, [("Content-Type", media)])
    assert court.drip(connection, data[:-1], 60_000).allowed
    assert connection.buffered < 4096
    assert not court.drip(connection, data[-1:], 1).allowed
