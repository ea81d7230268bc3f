"""Bodies before the real judge: where the segments end makes no difference."""

import gzip

import pytest

from flowtap.monitor.gate.connection import Denied
from flowtap.monitor.gate.errors import Unanalysable
from flowtap.monitor.gate.protocols.http.exchange import Exchange
from tests.gate.servers import request as message
from tests.harness.court import RENT, Court, document, integrity, request

FORM = "Content-Type: application/x-www-form-urlencoded"
TEXT = "Content-Type: text/plain"
JPEG, BILL = b"\xff\xd8" + b"a;%" * 1000, "/bill?user=alice"
RULES = [
    RENT,
    request("http", "POST", "/up"),
    request("http", "POST", "/bill", kind="bill"),
]


def heed(verdict):
    if not verdict.allowed:
        raise Denied


def passes(data, size, direction="out"):
    court = Court(document(RULES, [integrity("bill", "query:user")]))
    court.serve({"user": "alice"})
    exchange = Exchange(court.connect(direction, "http"), heed)
    try:
        for at in range(0, len(data), size):
            exchange.feed(True, data[at : at + size], False, court.now)
    except (Denied, Unanalysable):
        return False
    return True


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
    exchange = Exchange(court.connect("out", "http"), heed)
    exchange.feed(True, data[:-3], False, court.now)
    exchange.feed(True, data[-3:] * is_whole, False, court.now)
    found = [verdict.alerts[0].rule for _, verdict in court.load(after)]
    assert found == ([rule] if rule and not is_whole else [])


def test_and_do_not_charge_for_it_twice():
    bound = [integrity("bill", "query:user")]
    court = Court(document(RULES, bound))
    court.serve({"user": "alice"})
    data = message("POST", BILL, b"a,b", "Content-Type: text/csv")
    Exchange(court.connect("out", "http"), heed).feed(True, data[:-1], False, court.now)
    assert court.load(document(RULES, bound, linger=1)) == []
