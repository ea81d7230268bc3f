"""Bodies before the real judge: where the segments end makes no difference."""

import gzip

import pytest

from tests.gate.servers import chunked
from tests.gate.servers import request as message
from tests.harness.court import RENT, Court, document, integrity, request, why

FORM = "Content-Type: application/x-www-form-urlencoded"
TEXT = "Content-Type: text/plain"
JPEG, BILL = b"\xff\xd8" + b"a;%" * 1000, "/bill?user=alice"
RULES = [
    RENT,
    request("http", "POST", "/up"),
    request("http", "POST", "/bill", kind="bill"),
]


def passes(data, size, direction="out"):
    court = Court(document(RULES, [integrity("bill", "query:user")]))
    court.serve({"user": "alice"})
    connection = court.connect(direction, "http")
    return why(court.drip(connection, data, size)) is None


@pytest.mark.parametrize("size", [1448, 1 << 30])
@pytest.mark.parametrize(
    "data",
    [
        message("POST", "/up", JPEG),
        message("POST", "/up", b'{"a":1}\n' * 400, FORM),
        message("POST", "/up", b"a" * (2**20 + 1)),
        message("POST", "/up", b"pay_method=1&method=2&_methods=3&a=%26_method=", FORM),
        message("POST", BILL, b"a,b\n" * 800, "Content-Type: text/csv"),
        message("POST", BILL, b"[info] a\n" * 800, TEXT),
        message("POST", BILL, JPEG),
        message("POST", "/up", b"a=" + b" " * 2000 + b"_method=1", FORM),
    ],
    ids=lambda data: repr(data[5:70]),
)
def test_an_honest_upload_passes(data, size):
    assert passes(data, size)


def test_so_does_one_to_a_path_whose_json_would_be_read():
    data = message("POST", "/rent", JPEG, "Content-Type: image/jpeg")
    assert passes(data, 1448, "in")


@pytest.mark.parametrize("size", [1, 7, 1 << 30])
@pytest.mark.parametrize(
    "data",
    [
        message("POST", "/up", b"_method=PUT"),
        message("POST", "/up", b"a=" + b"b" * 99 + b";%5F%4dethod=PUT", FORM),
        message("POST", "/up", b"a&" + b"%20+" * 50 + b".method=PUT", FORM),
        message("POST", "/up", b"%20" * 50 + b"%5fmethod[]=PUT", FORM),
        message("POST", "/up", gzip.compress(b"_method=X"), "Content-Encoding: gzip"),
        message("POST", "/up", b"?", "Content-Encoding: br"),
        message("POST", BILL, b'{"user": "bob"} x', TEXT),
        message("POST", BILL, b"user=bob"),
    ],
    ids=lambda data: repr(data[-20:]),
)
def test_an_override_is_found(data, size):
    assert not passes(data, size)


UP = request("http", "POST", "/up", kind="up")


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "rule"),
    [
        (document([UP]), document([UP], linger=1), None),
        (document([UP]), document(), "request"),
        (document(mode="audit"), document(), "request"),
        (
            document([UP]),
            document([RENT, UP], [integrity("up", "json:a")]),
            "integrity",
        ),
    ],
)
def test_new_rules_judge_an_unfinished_request(before, after, rule, is_whole):
    court, data = Court(before), message("POST", "/up", b'{"a": 1}')
    connection = court.connect("out", "http")
    assert connection.stream(True, data[:-3], court.now).allowed
    assert connection.stream(True, data[-3:] * is_whole, court.now).allowed
    found = [verdict.alerts[0].rule for _, verdict in court.load(after)]
    assert found == ([rule] if rule and not is_whole else [])


def test_and_do_not_charge_for_it_twice():
    bound = [integrity("bill", "query:user")]
    court = Court(document(RULES, bound))
    court.serve({"user": "alice"})
    data = message("POST", BILL, b"a,b", "Content-Type: text/csv")
    assert court.connect("out", "http").stream(True, data[:-1], court.now).allowed
    assert court.load(document(RULES, bound, linger=1)) == []


JSON = "Content-Type: application/json"
DISGUISES = {
    "plain": lambda body: message("POST", "/bill", body, JSON),
    "chunked": lambda body: chunked("/bill", [bytes([byte]) for byte in body], JSON),
    "gzipped": lambda body: message(
        "POST", "/bill", gzip.compress(body), JSON, "Content-Encoding: gzip"
    ),
    "escaped": lambda body: message(
        "POST", "/%62ill", body.replace(b"u", b"\\u0075"), JSON
    ),
    "upgrade": lambda body: message(
        "POST", "/bill", body, JSON, "Connection: Upgrade", "Upgrade: h2c"
    ),
}


def renting(*values):
    court = Court(document(RULES, [integrity("bill", value) for value in values]))
    court.serve({"user": "alice"})
    return court


@pytest.mark.parametrize("size", [1, 9, 1 << 30])
@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_body_is_judged_the_same_in_any_disguise(disguise, size):
    court = renting("json:user")
    sent = [
        DISGUISES[disguise](b'{"user": "%b"}' % u) for u in (b"bob", *[b"alice"] * 2)
    ]
    verdicts = [court.drip(court.connect("out", "http"), data, size) for data in sent]
    assert [verdict.allowed for verdict in verdicts] == [False, True, False]


@pytest.mark.parametrize("size", [1, 1 << 30])
@pytest.mark.parametrize(
    "taken",
    [
        b' {"user": "bob", "a": ["}\\"]\\\\", {}]}',
        b"{/",
        b"\xef",
        '{"user": "bob"}'.encode("utf-16")[:1],
        b'"',
    ],
)
def test_json_is_judged_as_soon_as_a_decoder_could_have_it(taken, size):
    court = renting("json:user")
    connection = court.connect("out", "http")
    head = message("POST", "/bill", None, JSON, "Content-Length: 99")
    assert court.drip(connection, head + taken[:-1], size).allowed
    assert why(court.drip(connection, taken[-1:], size)).startswith("integrity")


def test_only_blanks_may_follow_a_value_that_was_judged():
    court = renting("json:user")
    connection = court.connect("out", "http")
    head = message("POST", "/bill", None, JSON, "Content-Length: 99")
    assert court.drip(connection, head + b'{"user": "alice"} \n', 1).allowed
    assert "after its JSON value" in why(court.drip(connection, b"x", 1))


def test_waiting_for_one_value_does_not_let_another_pass():
    court = renting("form:user", "json:0")
    data = message("POST", "/bill", b'["bob"] ', FORM)[:-1]
    assert not court.drip(court.connect("out", "http"), data, 1 << 30).allowed


def test_a_body_that_is_too_large_is_refused_before_its_end():
    court, data = renting("json:user"), message("POST", "/bill", b" " * (2 << 20), JSON)
    cause = why(court.drip(court.connect("out", "http"), data[:-1], 60_000))
    assert cause.startswith("limit: the body is over 1048576 bytes")


def test_a_body_that_no_rule_reads_is_not_kept():
    court, data = renting("json:user"), message("POST", "/up", bytes(500_000), JSON)
    connection = court.connect("out", "http")
    assert connection.stream(True, data[:-1], court.now).allowed
    assert connection.buffered < 4096
