"""A denied HTTP request gets a 403, if the client cannot take it for another answer."""

import h11
import pytest

from tests.harness.court import OK, Court, Mysql, document, message, request

GOOD, BAD = message("GET /ok"), message("DELETE /users/bob")
FORM = [("Content-Type", "application/x-www-form-urlencoded")]
OVERRIDDEN = message("POST /ok", b"_method=PUT", FORM)
PARTIAL = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na"


def denial(*turns):
    """Turns that begin like a response are the server's."""
    court = Court(document([request("http", "*", "/ok")]))
    connection = court.connect("out", "http")
    *before, last = (
        connection.stream(not data.startswith(b"HTTP"), data, court.now)
        for data in turns
    )
    assert all(verdict.allowed for verdict in before)
    assert not last.allowed
    return last


def as_a_client_reads(reply, method="GET"):
    client = h11.Connection(h11.CLIENT)
    client.send(h11.Request(method=method, target="/", headers=[("Host", "shop")]))
    client.receive_data(reply)
    head, body = client.next_event(), b""
    while isinstance(event := client.next_event(), h11.Data):
        body += event.data
    assert isinstance(event, h11.EndOfMessage)
    assert client.trailing_data[0] == b""
    assert (head.status_code, dict(head.headers)[b"connection"]) == (403, b"close")
    return dict(head.headers), body.decode()


def test_it_names_the_alert():
    verdict = denial(BAD)
    (alert,), (_, text) = verdict.alerts, as_a_client_reads(verdict.reply)
    assert verdict.reply.startswith(b"HTTP/1.1 403")
    assert f"--rule request --community-id {alert.community_id()}\n" in text
    assert text.endswith("\nno rule allows DELETE /users/bob\n")


@pytest.mark.parametrize(
    "turns",
    [
        [GOOD, OK, BAD],
        [BAD + GOOD],
        [BAD[:9], BAD[9:]],
        [message("GET /a/../b")],
        [message("CONNECT db:3306")],
        [message("GET /ok", b"", [("Host", "a"), ("Host", "b")])],
        [OVERRIDDEN[:-11], b"HTTP/1.1 100 Continue\r\n\r\n", OVERRIDDEN[-11:]],
    ],
)
def test_it_is_given_when_it_is_the_next_answer(turns):
    assert "FlowTap" in as_a_client_reads(denial(*turns).reply)[1]


@pytest.mark.parametrize(
    "turns",
    [
        [GOOD, BAD],
        [GOOD + BAD],
        [GOOD + message("CONNECT db:3306")],
        [GOOD, PARTIAL, BAD],
        [GOOD, b"HTTP/1.0 200 OK\r\n\r\n", BAD],
        [OVERRIDDEN[:-11], OK[:9], OVERRIDDEN[-11:]],
        [OVERRIDDEN[:-11], OK, OVERRIDDEN[-11:]],
        [GOOD, b"HTTP/1.1 101 Switching Protocols\r\n\r\n"],
        [b"\x16\x03\x01\x00\xa5\x01"],
        [GOOD, OK, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"],
    ],
)
def test_otherwise_there_is_only_a_reset(turns):
    assert denial(*turns).reply == b""


def test_the_answer_to_a_head_has_no_body():
    assert as_a_client_reads(denial(message("HEAD /a")).reply, "HEAD")[1] == ""


@pytest.mark.parametrize(
    "path", ["/%3Cscript%3E", "/%0D%0ASet-Cookie:a", "/%E2%80%AE%C2%9B", "/é"]
)
@pytest.mark.parametrize("more", ["", "%E6%97%A5" * 1500])
def test_the_clients_text_stays_text_in_one_segment(path, more):
    reply = denial(message(f"GET {path}{more}")).reply
    headers, text = as_a_client_reads(reply)
    assert headers[b"content-type"] == b"text/plain; charset=utf-8"
    assert headers[b"x-content-type-options"] == b"nosniff"
    assert [line.isprintable() for line in text.splitlines()] == [True] * 3
    assert len(reply) <= 1100


def test_other_protocols_and_audits_get_none():
    court = Court(document(mode="audit"))
    assert court.http(court.connect("out", "http"), "GET /").reply == b""
    court = Court(document())
    connection = Mysql(court).connection
    verdict = connection.stream(True, b"\x10\0\0\0\x03SELECT * FROM t", court.now)
    assert (verdict.allowed, verdict.reply) == (False, b"")
