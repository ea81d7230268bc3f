"""An upgrade to WebSocket needs a rule of its own."""

import pytest
from websockets.frames import Frame, Opcode

from tests.harness.court import Court, document, message, request, why

LIVE = request("http", "websocket", "/live/{room}")
OFFER = [("Connection", "Upgrade"), ("Upgrade", "WebSocket")]
SWITCHING = b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
FRAMES = b"".join(
    Frame(Opcode.BINARY, bytes(size)).serialize(mask=True)
    for size in (0, 125, 126, 70_000, 1)
)


def upgraded(court, path="/live/a", size=1 << 30):
    connection = court.connect("out", "http")
    verdict = court.drip(connection, message(f"GET {path}", b"", OFFER), size)
    if verdict.allowed:
        verdict = court.drip(connection, SWITCHING + b"\x81\x01a", size, False)
    return connection, why(verdict)


@pytest.mark.parametrize("size", [1, 5, 1 << 30])
def test_only_frames_follow_an_allowed_upgrade(size):
    court = Court(document([LIVE]))
    connection, cause = upgraded(court, size=size)
    assert cause is None
    assert court.drip(connection, FRAMES, size).allowed
    assert "not a masked frame" in why(court.http(connection, "GET /admin"))


def test_the_rule_allows_nothing_else():
    court = Court(document([LIVE]))
    assert "no rule allows websocket /admin" in upgraded(court, "/admin")[1]
    assert "no rule allows GET /live/a" in court.call("GET /live/a")


@pytest.mark.parametrize("action", ["GET", "*"])
def test_no_other_rule_allows_it(action):
    court = Court(document([request("http", action, "/**")]))
    assert "no rule allows websocket /live/a" in upgraded(court)[1]


def test_a_declined_offer_leaves_the_connection_judged():
    court = Court(document([LIVE]))
    connection = court.connect("out", "http")
    assert court.http(connection, "GET /live/a", b"", OFFER).allowed
    court.answer(connection)
    assert "no rule allows GET /admin" in why(court.http(connection, "GET /admin"))


def test_it_ends_with_its_rule():
    court = Court(document([LIVE]))
    upgraded(court)
    assert court.load(document([LIVE, request("http", "GET", "/**")])) == []
    [(_, verdict)] = court.load(document([request("http", "GET", "/**")]))
    assert "websocket /live/a" in why(verdict)
