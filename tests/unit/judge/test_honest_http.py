"""What ordinary HTTP clients send passes, under the rule that a person would write."""

import struct

import pytest

from flowtap.model.rules import Quirk
from tests.harness.court import (
    OK,
    RENT,
    Court,
    document,
    integrity,
    message,
    request,
    why,
)

FORM = [("Content-Type", "application/x-www-form-urlencoded")]
TEXT = [("Content-Type", "text/plain")]
ALL = request("http", "*", "/**")
BILL = request("http", "POST", "/bill", kind="bill")
SIZES = pytest.mark.parametrize("size", [1, 1 << 30])


def sent(rules, data, size=1 << 30):
    court = Court(document(rules))
    return why(court.drip(court.connect("out", "http"), data, size))


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("C%23%20notes.pdf", "C# notes.pdf"),
        ("why%3F.txt", "why?.txt"),
        ("50%25usage.pdf", "50%usage.pdf"),
        ("a%3Bb", "a;b"),
        (".env.example", ".env.example"),
        ("a?q=é", "a"),
    ],
)
def test_a_properly_encoded_name_needs_no_opt_in(target, name):
    court = Court(document([request("http", "GET", "/files/{name}")]))
    assert court.call(f"GET /files/{target}") is None
    assert court.judge.tick(court.now)[-1].target == f"/files/{name}"


FORMS = [
    ("encoded_slash", "/projects/{id}", message("GET /projects/group%2Fproject")),
    ("encoded_slash", "/users/{id}", message("GET /users/domain%5cname")),
    ("semicolon", "/cart", message("GET /cart;jsessionid=AB12")),
    ("empty_segment", "/a/**", message("GET /a//b")),
    ("empty_segment", "/a/**", message("GET /a//")),
    ("double_encoding", "/a/{b}", message("GET /a/b%252Fc")),
    (
        *("method_override", "/orders/{id}"),
        message("POST /orders/7", b"_method=patch&note=hi", FORM),
    ),
    ("method_override", "/a", message("POST /a?_method=PUT")),
    ("method_override", "/a", message("POST /a", b"", [("X-HTTP-Method", "PUT")])),
    (
        *("url_override", "/auth"),
        message("GET /auth", b"", [("X-Original-URL", "http://shop/cart")]),
    ),
    (
        *("request_in_body", "/logs"),
        message("POST /logs", b"GET /index.html HTTP/1.1 200 512\n", TEXT),
    ),
]
EACH_FORM = pytest.mark.parametrize(("quirk", "target", "data"), FORMS)


@SIZES
@EACH_FORM
def test_a_dangerous_form_needs_its_own_opt_in(quirk, target, data, size):
    others = [one.value for one in Quirk if one != quirk]
    cause = sent([request("http", "*", "/**", accepts=others)], data, size)
    assert cause.startswith("protocol: ")
    assert f'add "with {quirk}"' in cause
    assert sent([request("http", "*", target, accepts=[quirk])], data, size) is None


@SIZES
@EACH_FORM
@pytest.mark.parametrize("rules", [[], [ALL]])
def test_an_audit_observes_it_once_with_its_form(quirk, target, data, size, rules):
    court = Court(document(rules, mode="audit"))
    connection = court.connect("out", "http")
    for at in range(0, len(data), size):
        assert connection.stream(True, data[at : at + size], court.now).allowed
    seen = [(o.quirks, o.count) for o in court.judge.tick(court.now) if o.action]
    assert seen == [((quirk,), 1)]


def test_one_rule_must_accept_all_forms():
    one, other = ([quirk] for quirk in ("semicolon", "encoded_slash"))
    data = message("GET /a%2Fb;c")
    assert sent([{**ALL, "accepts": one}, {**ALL, "accepts": other}], data)
    assert sent([{**ALL, "accepts": one + other}], data) is None


WIDEST = {**ALL, "accepts": [quirk.value for quirk in Quirk]}


@pytest.mark.parametrize(
    "path", ["/a/..%2Fb", "/a/..;/b", "/a/%252e%252e/b", "/a%5c..%5cb", "/a/.%2e//b"]
)
def test_no_opt_in_lets_a_path_climb(path):
    assert sent([WIDEST], message(f"GET {path}")).startswith("protocol: the path has")


@pytest.mark.parametrize(
    ("line", "headers"),
    [
        *(
            (f"POST {path}", [])
            for path in ("//bill", "/bill;a", "/%2Fbill", "/;/bill")
        ),
        *((f"POST {path}", []) for path in ("/%2562ill", "/bill%3Fa", "/bill%23")),
        ("PUT /bill?_method=POST", []),
        ("PUT /bill", [("X-Method-Override", "POST")]),
        ("POST /a", [("X-Original-URL", "http://shop/bill?a")]),
        ("POST /a", [("X-Rewrite-URL", "/a/../bill")]),
    ],
)
def test_nor_go_round_integrity(line, headers):
    court = Court(document([RENT, BILL, WIDEST], [integrity("bill", "json:user")]))
    court.serve({"user": "alice"})
    assert court.call(line, {"user": "bob"}, headers) is not None
    assert court.call("POST /other;a", {"user": "bob"}) is None


@pytest.mark.parametrize(
    ("user", "path", "allowed"),
    [
        ("a/b", "/bill/a%2Fb", True),
        ("a#b", "/bill/a%23b", True),
        ("bill", "//bill/bob", False),
        ("a;b", "/bill/a;b", False),
        ("%62ob", "/bill/%2562ob", False),
    ],
)
def test_a_value_in_a_path_has_one_reading(user, path, allowed):
    bill = request("http", "POST", "/bill/{user}", kind="bill")
    court = Court(document([RENT, bill, WIDEST], [integrity("bill", "path:user")]))
    court.serve({"user": user})
    assert (court.call(f"POST {path}") is None) is allowed


H2C = [
    ("Connection", "Upgrade, HTTP2-Settings"),
    ("Upgrade", "h2c"),
    ("HTTP2-Settings", "AAMAAABkAAQCAAAAAAIAAAAA"),
]
TLS = [("Connection", "Upgrade"), ("Upgrade", "TLS/1.2")]
WEBSOCKET = [("Connection", "Upgrade"), ("Upgrade", "websocket")]


@SIZES
@pytest.mark.parametrize(
    "offer",
    [
        *(message("GET /items/1", b"", headers) for headers in (H2C, TLS, WEBSOCKET)),
        message("POST /items/1", {"a": 1}, H2C),
        message("POST /items/1", b"", [*H2C, ("Transfer-Encoding", "chunked")])
        + b"1\r\na\r\n0\r\n\r\n",
    ],
)
def test_an_offer_to_upgrade_is_not_an_upgrade(offer, size):
    court = Court(document([request("http", "*", "/items/{id}")]))
    declined, taken = court.connect("out", "http"), court.connect("out", "http")
    for connection in (declined, taken):
        assert court.drip(connection, offer, size).allowed
    court.answer(declined)
    assert (
        why(court.http(declined, "GET /admin")) == "request: no rule allows GET /admin"
    )
    switching = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: x\r\n\r\n"
    assert "upgrade" in why(court.drip(taken, switching, size, from_client=False))


def test_a_server_may_offer_one_too():
    court = Court(document([ALL]))
    connection = court.connect("out", "http")
    answer = OK.replace(b"OK", b"OK\r\nUpgrade: h2,h2c\r\nConnection: Upgrade")
    for _ in range(2):
        assert court.http(connection, "GET /").allowed
        assert connection.stream(False, answer, court.now).allowed


def proxy_2(rest, command=0x21):
    return (
        b"\r\n\r\n\0\r\nQUIT\n" + struct.pack("!BBH", command, 0x11, len(rest)) + rest
    )


PROXY_1 = b"PROXY TCP4 192.0.2.1 10.0.0.2 56324 80\r\n"


@SIZES
@pytest.mark.parametrize(
    "header",
    [
        PROXY_1,
        b"PROXY TCP6 2001:db8::1 fd00::2 56324 80\r\n",
        b"PROXY UNKNOWN\r\n",
        proxy_2(b"\r\n\r\n\n\0\0\2\xdc\4\0\x50" + b"\x02\0\x04shop"),
        proxy_2(b"", command=0x20),
    ],
)
def test_a_load_balancer_may_begin_with_the_proxy_protocol(header, size):
    rules = [request("http", "PROPFIND", "/a")]
    assert sent(rules, header + message("PROPFIND /a"), size) is None
    assert sent(rules, header + message("GET /b"), size).startswith("request: ")
    assert sent(rules, header * 2, size).startswith("protocol: ")
    assert sent(rules, message("PROPFIND /a") + header, size).startswith("protocol: ")


@SIZES
@pytest.mark.parametrize(
    "header",
    [
        b"PROXY UNKNOWN HTTP/1.1\r\n",
        b"PROXY /admin HTTP/1.1\r\n",
        PROXY_1.replace(b"\r", b""),
        b"PROXY " + b"1" * 200,
        proxy_2(b"\n" + message("GET /admin") + b"more")[:-4],
        proxy_2(b"", command=0x11),
    ],
)
def test_but_hide_nothing_in_it(header, size):
    assert "PROXY" in sent([ALL], header, size)


UNAUTHORIZED = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"


@pytest.mark.parametrize("mode", ["enforce", "audit"])
@pytest.mark.parametrize(
    ("line", "answer", "allowed", "alerts"),
    [
        ("POST /up", UNAUTHORIZED, True, 0),
        ("POST /up", b"", True, 0),
        # The server could still act on a body that was never judged.
        ("POST /bill", UNAUTHORIZED, False, 0),
        ("POST /bill", b"", False, 1),
    ],
)
def test_an_upload_may_be_abandoned(line, answer, allowed, alerts, mode):
    bound = [integrity("bill", "form:user")]
    court = Court(document([RENT, BILL, ALL], bound, mode=mode))
    connection = court.connect("out", "http")
    data = message(line, b"user=bob&more=1", FORM)[:-7]
    assert connection.stream(True, data, court.now).allowed
    assert connection.stream(False, answer, court.now).allowed
    verdict = connection.hang_up(True, court.now)
    assert (verdict.allowed, len(verdict.alerts)) == (
        allowed or mode == "audit",
        alerts,
    )
    connection.close(court.now)
    seen = [(o.target, o.violation) for o in court.judge.tick(court.now) if o.protocol]
    assert seen == [(line[5:], None)]


@pytest.mark.parametrize("cut", [2, 4, 20])
def test_a_head_cannot_be_completed_by_closing(cut):
    court = Court(document())
    connection = court.connect("out", "http")
    data = message("DELETE /users/bob")[:-cut]
    assert connection.stream(True, data, court.now).allowed
    assert "FIN" in why(connection.hang_up(True, court.now))


def test_a_request_that_is_answered_before_its_head_ends_is_not_served():
    court = Court(document([RENT, {**BILL, "serving": "rent"}]))
    connection, data = court.connect("in", "http"), message("POST /rent")
    assert connection.stream(True, data[:-2], court.now).allowed
    court.answer(connection)
    assert connection.stream(True, data[-2:], court.now).allowed
    assert "only while" in court.call("POST /bill")
