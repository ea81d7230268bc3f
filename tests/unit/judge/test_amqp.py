"""AMQP 0-9-1, frame by frame."""

import json
import struct

import pytest
from pika import frame, spec
from pika.spec import Basic, Channel, Exchange, Queue

from tests.harness.court import RENT, Court, document, integrity, request, why

ORDERS = [
    request("amqp", "consume", "orders"),
    request("amqp", "deliver", "orders", "in", kind="rent"),
    request("http", "POST", "/ship", kind="ship"),
]
TO_ANY = {"x-dead-letter-exchange": ""}
TO_R = TO_ANY | {"x-dead-letter-routing-key": "r"}


def method(one, channel=1):
    return frame.Method(channel, one).marshal()


def content(body, channel=1, **properties):
    data = json.dumps(body).encode()
    header = frame.Header(channel, len(data), spec.BasicProperties(**properties))
    pieces = [frame.Body(channel, piece) for piece in (data[:5], data[5:]) if piece]
    return [one.marshal() for one in (header, *pieces)]


def publish(exchange, key="", body=1, channel=1, **properties):
    first = method(Basic.Publish(exchange=exchange, routing_key=key), channel)
    return [first, *content(body, channel, **properties)]


class Amqp:
    def __init__(self, court):
        self.court = court
        self.connection = court.connect("out", "amqp")
        assert self.send(b"AMQP\0\0\x09\x01", method(Channel.Open())) is None

    def send(self, *frames, from_client=True):
        data = b"".join(frames)
        return why(self.connection.stream(from_client, data, self.court.now))

    def consume(self, **options):
        assert self.send(method(Basic.Consume(queue="orders", **options))) is None
        self.send(method(Basic.ConsumeOk("tag")), from_client=False)
        return self

    def deliver(self, tag, user, redelivered=False):
        first = method(Basic.Deliver("tag", tag, redelivered, "", "orders"))
        assert self.send(first, *content({"user": user}), from_client=False) is None


@pytest.fixture
def worker():
    return Court(document(ORDERS, [integrity("ship", "json:user")]))


def ships(court, user):
    return court.call("POST /ship", {"user": user}) is None


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (publish("e", "q", headers={"CC": ["r"]}), {"publish e"}),
        (publish("", "q", headers={"BCC": ["r"]}), {"publish q", "publish r"}),
        ([Basic.Consume(queue="q")], {"consume q"}),
        ([Queue.Declare(queue="q"), Basic.Get(queue="")], {"declare q", "get q"}),
        ([Queue.Declare(queue="")], {"declare amq.gen-"}),
        ([Queue.Purge(queue="q"), Queue.Delete(queue="r")], {"purge q", "delete r"}),
        ([Queue.Bind(queue="q", exchange="e")], {"bind q", "bind e"}),
        ([Queue.Unbind(queue="q", exchange="e")], {"bind q", "bind e"}),
        ([Exchange.Bind(destination="d", source="e")], {"bind d", "bind e"}),
        ([Exchange.Delete(exchange="e")], {"delete e"}),
        (
            [Exchange.Declare(exchange="e", arguments={"alternate-exchange": "f"})],
            {"declare e", "publish f"},
        ),
        (
            [Queue.Declare(queue="q", arguments={"x-dead-letter-exchange": "f"})],
            {"declare q", "publish f"},
        ),
        ([Queue.Declare(queue="q", arguments=TO_ANY)], {"declare q", "publish *"}),
        ([Queue.Declare(queue="q", arguments=TO_R)], {"declare q", "publish r"}),
        ([Queue.Declare(queue="q", passive=True, arguments=TO_R)], {"declare q"}),
        (
            [
                Exchange.Declare(
                    exchange="e", arguments=TO_R | {"alternate-exchange": ""}
                )
            ],
            {"declare e", "publish *"},
        ),
        ([Basic.Qos(), spec.Confirm.Select(), Basic.Ack(1), Basic.Cancel("t")], set()),
    ],
)
def test_operations(frames, expected):
    data = b"".join(f if isinstance(f, bytes) else method(f) for f in frames)
    court = Court(document([request("amqp", "*", "*")]))
    amqp = Amqp(court)
    assert {amqp.send(data[i : i + 1]) for i in range(len(data))} == {None}
    seen = court.judge.tick(court.now)
    assert {f"{o.action} {o.target}" for o in seen if o.action} == expected
    assert (Amqp(Court(document())).send(data) is None) is (not expected)


@pytest.mark.parametrize(
    "frames",
    [
        [method(Queue.Delete(queue="ord\ners"))],
        [method(Basic.Get(queue=""))],
        [method(Channel.Open())],
        [method(Basic.Qos())[:-1] + b"\0"],
        [method(Basic.Consume(0, q, "t", nowait=True)) for q in "ab"],
        [struct.pack(">BHI", 1, 1, 2**21)],
        content(1),
        [publish("e")[0], method(Basic.Qos())],
        [*publish("e")[:2], frame.Body(1, b"123").marshal()],
    ],
)
def test_unreadable(frames):
    cause = Amqp(Court(document([request("amqp", "*", "*")]))).send(*frames)
    assert cause.startswith(("protocol: ", "limit: "))


@pytest.mark.parametrize("start", [b"\x16\x03\x01", b"AMQP\0\1\0\0", b"GET"])
def test_other_protocols(worker, start):
    assert "0-9-1" in why(worker.connect("out", "amqp").stream(True, start, 0))


@pytest.mark.parametrize(("target", "allowed"), [("*", True), ("q*", False)])
def test_a_queue_that_leads_anywhere_needs_a_rule_for_every_queue(target, allowed):
    amqp = Amqp(Court(document([request("amqp", "*", target)])))
    cause = amqp.send(method(Queue.Declare(queue="q", arguments=TO_ANY)))
    assert (cause is None) is allowed


def test_a_load_balancer_may_begin_with_its_header(worker):
    data = b"PROXY TCP4 192.0.2.1 10.0.0.2 1 5672\r\nAMQP\0\0\x09\x01"
    connection = worker.connect("in", "amqp")
    assert worker.drip(connection, data, 3).allowed
    assert "no rule" in why(connection.stream(True, method(Queue.Purge(queue="q")), 0))


@pytest.mark.parametrize(("is_bound", "count"), [(False, 65535), (True, 15000)])
def test_a_consumer_may_hold_many_messages(is_bound, count):
    court = Court(document(ORDERS, [integrity("ship", "json:user")] * is_bound))
    amqp = Amqp(court).consume()
    headers = {f"header_{n}": "x" * 20 for n in range(20)}
    rest = b"".join(content({"user": "a"}, headers=headers))
    first = method(Basic.Deliver("tag", 0x0101010101010101, False, "", "orders"))
    for tag in range(1, count + 1):
        tagged = first.replace(b"\1" * 8, tag.to_bytes(8))
        assert amqp.send(tagged, rest, from_client=False) is None
    amqp.deliver(count + 1, "last")
    assert [ships(court, "last") for _ in "12"] == [True, not is_bound]


def test_a_held_message_serves_rules_that_are_loaded_later():
    court = Court(document(ORDERS))
    Amqp(court).consume().deliver(1, "a")
    court.load(document(ORDERS, [integrity("ship", "json:user")]))
    assert [ships(court, user) for user in "ba"] == [False, True]


def publisher(value):
    rules = [RENT, request("amqp", "publish", "e", kind="order")]
    return Court(document(rules, [integrity("order", value)]))


def test_interleaved_channels_keep_their_own_bodies():
    court = publisher("json:user")
    court.serve({"user": "alice"})
    alice, bob = (
        publish("e", body={"user": user}, channel=channel)
        for channel, user in ((1, "alice"), (2, "bob"))
    )
    mixed = [one for pair in zip(alice, bob, strict=True) for one in pair]
    amqp = Amqp(court)
    assert amqp.send(*mixed[:-1], mixed[-1][:-1]) is None
    assert "not justified" in amqp.send(mixed[-1][-1:])


@pytest.mark.parametrize(
    ("value", "message", "allowed"),
    [
        ("amqp:routing_key", {"key": "alice"}, True),
        ("amqp:routing_key", {"key": "alice", "headers": {"CC": ["bob"]}}, False),
        ("amqp:correlation_id", {"correlation_id": "alice", "priority": 1}, True),
        ("header:user", {"headers": {"a": {"b": 1.5 > 1}, "user": "alice"}}, True),
        ("header:user", {"headers": {"user": "bob"}}, False),
        ("json:user", {"body": {"user": "alice"}, "content_encoding": "utf-7"}, False),
        ("json:user", {"body": {"user": "alice"}, "content_type": "text/yaml"}, False),
    ],
)
def test_values(value, message, allowed):
    court = publisher(value)
    court.serve({"user": "alice"})
    assert (Amqp(court).send(*publish("e", **message)) is None) is allowed


@pytest.mark.parametrize(("delay", "allowed"), [(1, True), (3, False)])
def test_a_message_may_trail_the_response(delay, allowed):
    court = publisher("amqp:routing_key")
    court.answer(court.serve({"user": "alice"}))
    court.now += delay
    assert (Amqp(court).send(*publish("e", "alice")) is None) is allowed


def test_a_delivery_is_served_until_it_is_acknowledged(worker):
    amqp = Amqp(worker).consume()
    for tag, user in enumerate("abcd", 1):
        amqp.deliver(tag, user)
    amqp.send(method(Basic.Ack(4)), method(Basic.Ack(2, multiple=True)))
    assert [ships(worker, user) for user in "abdcc"] == [0, 0, 0, 1, 0]


def test_a_delivery_without_acknowledgement_is_served_for_a_minute(worker):
    amqp = Amqp(worker).consume(no_ack=True)
    amqp.deliver(1, "a")
    amqp.deliver(2, "b")
    worker.now += 59
    assert ships(worker, "a")
    worker.now += 1
    assert not ships(worker, "b")


@pytest.mark.parametrize(
    "give_back", [Basic.Nack(1), Basic.Reject(1), Basic.Recover(True), None]
)
def test_a_message_justifies_once_however_often_it_is_delivered(worker, give_back):
    outcomes = []
    for turn in range(4):
        amqp = Amqp(worker).consume()
        amqp.deliver(1, "a", redelivered=turn > 0)
        if turn:
            outcomes.append(ships(worker, "a"))
        amqp.send(method(give_back)) if give_back else amqp.connection.close(worker.now)
    assert outcomes == [True, False, False]


@pytest.mark.parametrize("pause", [0, 5])
@pytest.mark.parametrize("claim", [[Basic.Ack(999), Basic.Ack(1)], []])
def test_so_it_does_if_the_broker_requeues_it_unasked(worker, claim, pause):
    outcomes = []
    for turn in range(3):
        amqp = Amqp(worker).consume()
        amqp.deliver(1, "a", redelivered=turn > 0)
        outcomes.append(ships(worker, "a"))
        amqp.send(*map(method, claim))
        worker.now += pause
    assert outcomes == [True, False, False]


def test_like_messages_and_those_of_a_failed_consumer_still_justify(worker):
    amqp = Amqp(worker).consume()
    for tag in (1, 2):
        amqp.deliver(tag, "a")
        assert ships(worker, "a")
        amqp.send(method(Basic.Ack(tag)))
    amqp.deliver(3, "a")
    amqp.send(method(Basic.Nack(3)))
    amqp.deliver(4, "a", redelivered=True)
    first = method(Basic.Deliver("tag", 5, True, "", "orders"))
    amqp.send(first, *content({"user": "a", "order": 2}), from_client=False)
    assert [ships(worker, "a") for _ in "123"] == [True, True, False]


def test_a_delivery_ends_when_the_broker_hangs_up(worker):
    amqp = Amqp(worker).consume()
    amqp.deliver(1, "a")
    amqp.connection.hang_up(False, worker.now)
    assert not ships(worker, "a")


@pytest.mark.parametrize("answered", [True, False])
@pytest.mark.parametrize("before", [document(ORDERS), document(mode="audit")])
def test_new_rules_end_a_consumer_that_they_forbid(before, answered):
    court = Court(before)
    amqp = Amqp(court)
    amqp.consume() if answered else amqp.send(method(Basic.Consume(queue="orders")))
    ((_, verdict),) = court.load(document())
    assert why(verdict) == "request: no rule allows consume orders"


@pytest.mark.parametrize("again", [True, False])
def test_and_keep_one_that_they_allow_or_that_was_cancelled(worker, again):
    amqp = Amqp(worker).consume()
    assert worker.load(document(ORDERS)) == []
    amqp.send(method(Basic.Cancel("tag")))
    if again:
        amqp.send(method(Basic.Consume(0, "orders", "tag", nowait=True)))
    amqp.send(method(Basic.CancelOk("tag")), from_client=False)
    assert len(worker.load(document())) == again
