"""gRPC calls by service and method, and the values in their messages."""

import gzip

import pytest
from google.protobuf import wrappers_pb2

from tests.harness.court import RENT, Court, document, integrity, request, why
from tests.harness.http2 import CALL, Http2, data, field, grpc_message, head, headers

BILL = "POST /shop.Billing/Bill"
RULE = request("http", "grpc", "/shop.Billing/Bill", kind="bill")
ALICE, MALLORY = (grpc_message(field(1, name)) for name in ("alice", "mallory"))


def billing(selector, *users, size=1 << 30, more=()):
    court = Court(document([RENT, RULE, *more], [integrity("bill", selector)]))
    for user in users:
        court.serve({"user": user})
    return Http2(court, size=size)


def test_a_rule_allows_its_method_and_only_as_a_call():
    def asked(line, fields=CALL):
        rules = document([request("http", "grpc", "/shop.Billing/*")])
        return Http2(Court(rules)).ask(line, ALICE, fields)

    assert asked(BILL) is None
    assert asked("POST /shop.Admin/Wipe").endswith("allows grpc /shop.Admin/Wipe")
    assert asked(BILL, []).endswith("allows POST /shop.Billing/Bill")


@pytest.mark.parametrize("size", [1, 1 << 30])
@pytest.mark.parametrize(
    ("selector", "user", "content"),
    [
        (
            "grpc:1",
            "alice",
            wrappers_pb2.StringValue(value="alice").SerializeToString(),
        ),
        ("grpc:1", -7, wrappers_pb2.Int64Value(value=-7).SerializeToString()),
        ("grpc:2.1", "alice", field(1, "bob") + field(2, field(1, "alice"))),
    ],
)
def test_a_field_must_match_once(selector, user, content, size):
    call = BILL, grpc_message(content), CALL
    assert billing(selector, "carol", size=size).ask(*call).startswith("integrity")
    one = billing(selector, user, size=size)
    assert one.ask(*call) is None
    assert one.ask(*call).startswith("integrity")


def test_metadata_may_be_bound():
    for user, passes in (("alice", True), ("bob", False)):
        cause = billing("header:x-user", "alice").ask(
            BILL, ALICE, [*CALL, ("x-user", user)]
        )
        assert (cause is None) is passes


def test_each_message_of_a_stream_needs_its_own_reason():
    one = billing("grpc:1", "alice", "alice")
    opening = one.opening(head(BILL, *CALL), ends=False)
    assert one.send(opening, data(1, ALICE * 2 + MALLORY[:-1], ends=False)) is None
    assert one.send(data(1, MALLORY[-1:], ends=False)).startswith("integrity")


def test_a_compressed_message_is_read():
    fields = [*CALL, ("grpc-encoding", "gzip")]
    for name, passes in (("alice", True), ("mallory", False)):
        packed = grpc_message(gzip.compress(field(1, name)), True)
        assert (billing("grpc:1", "alice").ask(BILL, packed, fields) is None) is passes
    bomb = grpc_message(gzip.compress(field(1, "alice") + bytes(8 << 20)), True)
    assert billing("grpc:1", "alice").ask(BILL, bomb, fields).startswith("limit")


@pytest.mark.parametrize(
    "content",
    [
        field(1, "alice") + field(1, "mallory"),
        field(1, "alice") + b"\x8a\x80\x80\x80\x10\x01m",  # Field 1, plus 2 ** 32.
        field(1, "alice") + b"\x13\x14",
        field(1, "alice") + b"\x12\x09a",
    ],
)
def test_a_message_with_two_readings_is_refused(content):
    cause = billing("grpc:1", "alice").ask(BILL, grpc_message(content), CALL)
    assert cause.startswith("protocol")


@pytest.mark.parametrize("media", ["application/grpc-web", "application/json"])
def test_a_wide_rule_is_no_way_round_a_bound_call(media):
    one = billing("grpc:1", "alice", more=[request("http", "*", "/**")])
    assert one.ask(BILL, MALLORY, [("content-type", media)]).startswith("integrity")


def test_a_call_is_served_until_its_end():
    served = request("http", "grpc", "/shop.Rentals/Rent", "in", kind="rent")
    bill = request("http", "POST", "/bill", kind="bill")
    court = Court(document([served, bill], [integrity("bill", "json:user", "grpc:1")]))
    server = Http2(court, "in")
    for _ in range(2):
        assert server.ask("POST /shop.Rentals/Rent", ALICE, CALL) is None
    server.answer(1)
    assert server.server(headers(3, b"\x88", False), data(3, ALICE, False)) is None
    assert court.call("POST /bill", {"user": "alice"}) is None
    assert court.call("POST /bill", {"user": "alice"}).startswith("integrity")


def test_a_stream_ends_with_its_rule():
    court = Court(document([RULE]))
    one = Http2(court)
    assert one.ask(BILL, ALICE, CALL) is None
    assert court.load(document([RULE, RENT])) == []
    [(_, verdict)] = court.load(document([RENT]))
    assert "/shop.Billing/Bill" in why(verdict)
