"""What the requests being served justify, and for how long."""

import itertools
import random

import pytest

from tests.harness.court import OK, RENT, Court, document, integrity, request

BILL = request("http", "POST", "/bill", kind="bill")
RETURN = request("http", "POST", "/return", "in", kind="return")
BY_USER = integrity("bill", "json:user")
ALICE = {"user": "alice"}


def test_only_while_serving():
    court = Court(document([RENT, RETURN, {**BILL, "serving": "rent"}]))
    court.serve(line="POST /return")
    cause = "request: POST /bill is allowed only while serving rent"
    assert court.call("POST /bill") == cause
    rent = court.serve()
    assert rent.stream(False, b"HTTP/1.1 100 Continue\r\n\r\n", court.now).allowed
    assert [court.call("POST /bill") for _ in "12"] == [None, None]
    court.answer(rent)
    assert court.call("POST /bill") == cause


@pytest.mark.parametrize(
    ("linger", "end", "lasts"), [(30, "answer", 30), (0, "close", 10)]
)
def test_a_request_lingers_if_asked_or_abandoned(linger, end, lasts):
    court = Court(document([RENT, {**BILL, "serving": "rent"}], linger=linger))
    rent = court.serve()
    court.answer(rent) if end == "answer" else rent.close(court.now)
    court.now += lasts - 1
    assert court.call("POST /bill") is None
    court.now += 1
    assert court.call("POST /bill") is not None


def test_pipelined_requests_end_in_order():
    court = Court(document([RENT, BILL], [BY_USER]))
    connection = court.serve(ALICE)
    court.http(connection, "POST /rent", {"user": "bob"})
    court.answer(connection)
    assert court.call("POST /bill", ALICE) is not None
    assert court.call("POST /bill", {"user": "bob"}) is None


def test_values_must_come_from_one_request():
    both = [BY_USER, integrity("bill", "json:dvd", "json:dvd")]
    court = Court(document([RENT, BILL], both))
    court.serve({"user": "alice", "dvd": 1})
    court.serve({"user": "bob", "dvd": 2})
    assert court.call("POST /bill", {"user": "alice", "dvd": 2}) is not None
    assert court.call("POST /bill", {"user": "alice", "dvd": 1}) is None


def test_a_rule_without_values_demands_only_once():
    court = Court(document([RENT, BILL], [{"kind": "bill", "serving": "rent"}]))
    court.serve()
    assert [court.call("POST /bill") is None for _ in "12"] == [True, False]


def test_a_spending_moves_to_its_alternative():
    rules = [BY_USER, integrity("bill", "json:for", serving="return")]
    court = Court(document([RENT, RETURN, BILL], rules))
    court.serve(ALICE)
    court.serve(ALICE, "POST /return")
    assert court.call("POST /bill", {"user": "alice", "for": "alice"}) is None
    assert court.call("POST /bill", ALICE) is None
    assert court.call("POST /bill", {"for": "alice"}) is not None


def can_be_matched(bills, spans):
    """By trying every assignment of bills to the requests then being served."""
    return any(
        all(start < bill < end for bill, (start, end) in zip(bills, some, strict=True))
        for some in itertools.permutations(spans, len(bills))
    )


def test_the_ledger_allows_exactly_what_some_assignment_explains():
    court = Court(document([RENT, BILL], [BY_USER]))
    for seed in range(100):
        rng, user = random.Random(seed), {"user": f"u{seed}"}
        bills, spans, serving = [], [], []
        for step in range(18):
            choice = rng.random()
            if choice < 0.4 and len(spans) < 6:
                spans.append([step, 99])
                serving.append((court.serve(user), spans[-1]))
            elif choice < 0.65 and serving:
                connection, span = serving.pop(rng.randrange(len(serving)))
                span[1] = step
                court.answer(connection)
            else:
                allowed = court.call("POST /bill", user) is None
                assert allowed == can_be_matched([*bills, step], spans), seed
                bills += [step] * allowed


def test_concurrent_users_on_pooled_connections_are_never_blocked():
    rules = [BY_USER, integrity("bill", "json:user", serving="return")]
    court, rng = Court(document([RENT, RETURN, BILL], rules)), random.Random(1)
    pool = [court.connect("out", "http") for _ in range(5)]

    def user():
        connection = court.connect("in", "http")
        for _ in range(30):
            body = {"user": f"u{rng.randrange(4)}"}
            line = rng.choice(["POST /rent", "POST /return"])
            yield court.http(connection, line, body)
            if rng.random() < 0.9:
                pooled = rng.choice(pool)
                yield court.http(pooled, "POST /bill", body)
                court.answer(pooled)
            yield connection.stream(False, OK, court.now)

    users = [user() for _ in range(50)]
    while users:
        court.now += 0.001
        one = rng.choice(users)
        if verdict := next(one, None):
            assert verdict.allowed, verdict
        else:
            users.remove(one)
    assert court.call("POST /bill", {"user": "u0"}) is not None


@pytest.mark.parametrize(
    ("from_client", "answered", "served"),
    [(True, False, [1, 0, 0]), (True, True, [0, 0, 0]), (False, False, [1, 1, 1])],
)
def test_a_client_that_hangs_up_is_not_served_for_good(from_client, answered, served):
    rules = [RENT, {**BILL, "serving": "rent"}]
    court, seen = Court(document(rules)), []
    rent = court.serve()
    rent.hang_up(from_client, court.now)
    if answered:
        court.answer(rent)
    for pause in (9, 1, 60):
        court.now += pause
        court.load(document([*rules, request("http", "GET", f"/{pause}")]))
        seen.append(court.call("POST /bill") is None)
    assert seen == served
    rent.close(court.now)
    court.serve()
    assert court.call("POST /bill") is None
