"""HTTP requests: one reading, or none."""

import pytest

from flowtap.monitor.gate.judge import MAX_BODY
from tests.harness.court import RENT, Court, document, integrity, message, request, why

FORM = [("Content-Type", "application/x-www-form-urlencoded")]
PATHS = document(
    [
        request("http", "GET", "/dvds/{id}"),
        request("http", "*", "/public/**"),
        request("http", "POST", "/café"),
    ]
)


def billing(value, equals="json:user", target="/bill", *more):
    rules = [RENT, request("http", "POST", target, kind="bill"), *more]
    return Court(document(rules, [integrity("bill", value, equals)]))


@pytest.mark.parametrize(
    "line",
    [
        *("GET /dvds/7", "GET /%64vds/7?x=../%zz", "GET /dvds/a%20b", "GET /dvds/1%25"),
        *("PUT /public", "PUT /public/", "GET /public/a/b..c/", "POST /caf%C3%A9"),
        "GET /dvds/7?tag=a&tag=b&method=post",
    ],
)
def test_allowed(line):
    assert Court(PATHS).call(line) is None


@pytest.mark.parametrize(
    "line",
    ["PUT /dvds/7", "GET /dvds/", "GET /dvds/7/", "GET /DVDS/7", "GET /publicity"],
)
def test_not_listed(line):
    assert Court(PATHS).call(line) == f"request: no rule allows {line}"


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"GET /public/{rest}"
            for rest in (
                *("../admin", "%2e%2E/admin", "..%2fadmin", "%252e%252e/admin", "."),
                *("..;/admin", "..\\admin", "..%5cadmin", "%c0%ae%c0%ae/admin", "/a"),
                *("%u002e", "%25u002e", "a%00", "a#b", "a?b#c", "é", "a b", "..%20/a"),
                *("a?_method=DELETE", "a?x=1;%5Fmethod=DELETE"),
            )
        ),
        *("GET http://host/public/a", "OPTIONS *", "CONNECT /public", "get /public"),
    ],
)
def test_ambiguous(line):
    assert Court(PATHS).call(line).startswith("protocol: ")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"", [("X-HTTP-Method-Override", "DELETE")]),
        (b"", [("x_original_url", "/admin")]),
        (b"a=1&_%6dethod=DELETE", FORM),
    ],
)
def test_overrides(body, headers):
    assert "_override" in Court(PATHS).call("POST /public", body, headers)


def test_an_upgrade_is_denied():
    court = Court(PATHS)
    connection = court.connect("out", "http")
    assert court.http(connection, "GET /public").allowed
    switching = b"HTTP/1.1 101 Switching Protocols\r\n\r\n"
    assert "upgrade" in why(connection.stream(False, switching, court.now))


@pytest.mark.parametrize(
    ("value", "target", "send"),
    [
        ("json:a.1.b", "/bill", lambda u: ("/bill", {"a": [0, {"b": u}]})),
        ("form:user", "/bill", lambda u: ("/bill", f"x=1&%75ser={u}".encode(), FORM)),
        ("query:user", "/bill", lambda u: (f"/bill?user={u}", {"x": 1})),
        ("header:X-User", "/bill", lambda u: ("/bill", b"", [("x-user", f" {u}")])),
        ("path:user", "/bill/{user}", lambda u: (f"/bill/{u}",)),
    ],
)
def test_each_source_is_bound_once(value, target, send):
    def bill(user):
        path, *rest = send(user)
        return court.call(f"POST {path}", *rest)

    court = billing(value, target=target)
    assert bill("alice").startswith("integrity: ")
    court.serve({"user": "alice"})
    assert bill("bob").startswith("integrity: ")
    assert bill("alice") is None
    assert bill("alice").startswith("integrity: ")


@pytest.mark.parametrize(
    ("served", "sent", "allowed"),
    [
        ('"alice"', r'"\u0061lice"', True),
        ('"alice"', r'"\u0062ob"', False),
        ('"alice"', '["alice"]', False),
        ("7", "7.0", True),
        ("7", '"7"', False),
        ('"7"', "7", False),
        ("9007199254740993", "9007199254740992", False),
        ("null", "null", False),
        ("true", '"true"', False),
    ],
)
def test_json_values(served, sent, allowed):
    court = billing("json:user")
    court.serve(b'{"user": %b}' % served.encode())
    cause = court.call("POST /bill", b'{"user": %b}' % sent.encode())
    assert (cause is None) is allowed


@pytest.mark.parametrize(
    ("value", "query", "body", "headers"),
    [
        ("json:user", "", b'{"user": "bob", "user": "alice"}', []),
        ("json:user", "", rb'{"user": "alice", "\u0075ser": "bob"}', []),
        ("json:user", "", b'{"user": "alice", "USER": "bob"}', []),
        ("json:user", "", rb'{"user\u0000": "bob", "user": "alice"}', []),
        ("json:user_id", "", b'{"user_id": "alice", "userId": "bob"}', []),
        ("json:user", "", b'{"user": "alice"}{"user": "bob"}', []),
        ("json:user", "", b'{"user": "alice", "x": NaN}', []),
        ("json:user", "", '{"user": "alice"}'.encode("utf-16"), []),
        ("json:user", "", b'{"user": "alice", "x": ' + b"[" * 9999, []),
        ("json:user", "", b'{"user": "alice"}' + b" " * MAX_BODY, []),
        ("json:user", "?user=bob", {"user": "alice"}, []),
        ("json:user", "", {"user": "alice", "x": "&user=bob&"}, FORM),
        ("json:user", "", {"user": "alice"}, [("Content-Encoding", "br")]),
        ("json:user", "", {"user": "alice"}, [("Content-Type", "text/xml")]),
        (
            *("json:user", "", {"user": "alice"}),
            [("Content-Type", "application/json; charset=utf-7")],
        ),
        ("form:user", "", b"user=alice&user=bob", FORM),
        ("form:user", "", b"user=alice&x=1;user=bob", FORM),
        ("form:user", "", b"user=alice&user[]=bob", FORM),
        ("form:user", "?user=bob", b"user=alice", FORM),
        ("form:user", "", {"x": "&user=alice&", "user": "bob"}, FORM),
        ("query:user", "?user=alice&User=bob", b"", []),
        ("query:user", "?user=%2561lice", b"", []),
        ("query:user", "?user=alice", {"user": "bob"}, []),
        ("query:user", "?user=alice", b"user=bob", FORM),
        ("query:user", "?user=alice", b"-", [("Content-Type", "multipart/form-data")]),
        ("header:x-user", "", b"", [("X-User", "alice"), ("X_User", "bob")]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_value_that_a_server_could_read_as_bob_is_denied(value, query, body, headers):
    court = billing(value)
    court.serve({"user": "alice"})
    assert court.call(f"POST /bill{query}", body, headers) is not None


@pytest.mark.parametrize("path", ["/bill", "/BILL", "/bill/", "/%62ill"])
def test_a_wide_rule_is_no_way_round_integrity(path):
    court = billing("json:user", "json:user", "/bill", request("http", "*", "/**"))
    court.serve({"user": "alice"})
    assert court.call(f"POST {path}", {"user": "bob"}).startswith("integrity: ")
    assert court.call("POST /other", {"user": "bob"}) is None


def test_a_head_is_charged_for_though_its_body_never_comes():
    court = billing("query:user")
    court.serve({"user": "alice"})
    head = message("POST /bill?user=alice", b"a,b", [("Content-Type", "text/csv")])[:-3]
    verdicts = [
        court.connect("out", "http").stream(True, head, court.now) for _ in "12"
    ]
    assert [verdict.allowed for verdict in verdicts] == [True, False]


def test_an_incoming_request_may_be_malformed_but_not_ambiguous():
    court = billing("json:user")
    court.serve(b"{oops")
    twice = b'{"user": "a", "user": "b"}'
    assert "twice" in why(court.http(court.connect("in", "http"), "POST /rent", twice))


@pytest.mark.parametrize(
    ("value", "start", "item", "end", "headers"),
    [
        ("json:user", b'{"user": "alice", "x": [0', b",%d", b"]}", []),
        ("json:user", b'{"user": "alice"', b',"a_%x":{}', b"}", []),
        ("json:user", b'{"user": "alice", "x": "', b"%d,{[", b'"}', []),
        ("form:user", b"user=alice", b"&ids[]=%d", b"", FORM),
        ("form:user", b"user=alice", b"&row[%d][name]=%%41", b"", FORM),
    ],
)
def test_a_body_of_a_mebibyte_may_have_any_number_of_items(
    value, start, item, end, headers
):
    court, body = billing(value, value), bytearray(start)
    for number in range(MAX_BODY):
        if len(body) > MAX_BODY - 64:
            break
        body += item % number
    court.serve(bytes(body + end), headers=headers)
    assert court.call("POST /bill", bytes(body + end), headers) is None


def test_large_bodies_are_not_refused_for_their_rate():
    court, large = billing("json:user"), {"user": "a", "x": "," * 1_000_000}
    for _ in range(40):
        court.serve(large)
    assert court.call("POST /bill", {"user": "a"}) is None


def test_a_large_body_passes_where_no_rule_reads_it():
    assert Court(PATHS).call("POST /public", b"1" * 2 * MAX_BODY) is None


def test_a_long_content_type_is_not_searched():
    court = billing("json:user")
    kind = [("Content-Type", "application/json;" + "charset" * 40)]
    verdict = court.http(court.connect("in", "http"), "POST /rent", b"{}", kind)
    assert why(verdict).startswith("limit: the Content-Type is over 256 bytes")


@pytest.mark.parametrize("end", [b"}", b""])
def test_a_body_is_parsed_once_for_all_rules(end):
    kinds = [request("http", "POST", f"/{n}", kind=f"k{n}") for n in range(20)]
    bound = [integrity(f"k{n}", "json:user") for n in range(20)]
    # Twenty times would be more work than one call may do.
    court = Court(document([RENT, *kinds], bound))
    court.serve(b'{"user": "a", "x": "%b"%b' % (b"x" * 1_000_000, end))
    assert (court.call("POST /19", {"user": "a"}) is None) is bool(end)


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        *((name, False) for name in ("user[id", "user%5Bid", "user[id%00]")),
        *((name, False) for name in ("[user_id]", "]user_id]x", "+user.id")),
        *((name, True) for name in ("filter[user_id]", "user[id]", "user_ids[]")),
    ],
)
def test_names_that_servers_rewrite(name, allowed):
    court = billing("query:user_id")
    court.serve({"user": "alice"})
    assert (court.call(f"POST /bill?user_id=alice&{name}=bob") is None) is allowed


@pytest.mark.parametrize("name", [".method", "+%2Emethod", "[_method]", "_method[]"])
def test_names_that_become_an_override(name):
    assert "with method_override" in Court(PATHS).call(f"POST /public?{name}=DELETE")
    assert "with method_override" in Court(PATHS).call(
        "POST /public", f"{name}=x".encode(), FORM
    )
