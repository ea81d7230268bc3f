"""Real clients and a real RabbitMQ, judged by what the queues hold afterwards."""

import json

import amqp
import pika
import pytest

from tests.harness.court import RENT, Court, document, integrity, request
from tests.harness.waiting import holds

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated"),
]

SHOP = document(
    [RENT, request("amqp", "publish", "orders", kind="order")],
    [integrity("order", "json:user")],
)
WORKER = document(
    [
        request("amqp", "*", "orders"),
        request("amqp", "*", "amq.gen-*"),
        request("amqp", "bind", "amq.fanout"),
        request("amqp", "deliver", "orders", "in", kind="rent"),
        request("amqp", "publish", "shipments", kind="ship"),
    ],
    [integrity("ship", "json:user")],
)


def open_channel(port):
    return pika.BlockingConnection(
        pika.ConnectionParameters("127.0.0.1", port)
    ).channel()


def order(user, padding=0):
    return json.dumps({"padding": " " * padding, "user": user})


@pytest.fixture
def broker(rabbitmq):
    channel = open_channel(rabbitmq)
    channel.confirm_delivery()
    for queue in ("orders", "shipments"):
        channel.queue_delete(queue)
        channel.queue_declare(queue)
    yield channel
    channel.connection.close()


def drain(broker, queue):
    users = []
    while body := broker.basic_get(queue, auto_ack=True)[2]:
        users.append(json.loads(body)["user"])
    return users


def with_pika(port):
    channel = open_channel(port)
    channel.confirm_delivery()
    properties = pika.BasicProperties(
        "application/json", headers={"a": [1, {"b": None}]}
    )
    return lambda body: channel.basic_publish("", "orders", body, properties)


def with_py_amqp(port):
    connection = amqp.Connection(f"127.0.0.1:{port}", confirm_publish=True)
    connection.connect()
    channel = connection.channel()
    return lambda body: channel.basic_publish(
        amqp.Message(body, application_headers={"a": 1.5, "b": 2**40}), "", "orders"
    )


@pytest.mark.parametrize("last", ["alice", "bob"])
@pytest.mark.parametrize("client", [with_pika, with_py_amqp])
def test_a_publisher_works_until_it_oversteps(rabbitmq, broker, relay, client, last):
    court = Court(SHOP)
    for user in ("alice", "carol"):
        court.serve({"user": user})
    gate = relay(court, "amqp", rabbitmq)
    publish = client(gate.port)
    publish(order("alice"))
    publish(order("carol", padding=300_000))
    with pytest.raises((pika.exceptions.AMQPError, OSError)):
        publish(order(last, padding=300_000))
    assert [cause[:9] for cause in gate.denials] == ["integrity"]
    assert drain(broker, "orders") == ["alice", "carol"]


@pytest.mark.parametrize(
    "attack",
    [
        lambda channel: channel.basic_consume("orders", print, auto_ack=True),
        lambda channel: channel.basic_get("orders", auto_ack=True),
        lambda channel: channel.queue_purge("orders"),
        lambda channel: channel.queue_delete("orders"),
        lambda channel: channel.basic_publish(
            "",
            "orders",
            order("alice"),
            pika.BasicProperties(headers={"CC": ["shipments"]}),
        ),
    ],
    ids=["consume", "get", "purge", "delete", "copy"],
)
def test_a_publisher_cannot_touch_the_queues(rabbitmq, broker, relay, attack):
    broker.basic_publish("", "orders", order("bob"))
    court = Court(SHOP)
    court.serve({"user": "alice"})
    gate = relay(court, "amqp", rabbitmq)
    channel = open_channel(gate.port)
    channel.confirm_delivery()
    with pytest.raises(pika.exceptions.AMQPError):
        attack(channel)
    assert [cause[:7] for cause in gate.denials] == ["request"]
    assert (drain(broker, "orders"), drain(broker, "shipments")) == (["bob"], [])


def test_a_worker_ships_each_order_once(rabbitmq, broker, relay):
    users = [f"user{n % 7}" for n in range(40)]
    for user in [*users, "alice"]:
        broker.basic_publish("", "orders", order(user))
    gate = relay(Court(WORKER), "amqp", rabbitmq)
    source = open_channel(gate.port)
    source.queue_bind(
        source.queue_declare("", exclusive=True).method.queue, "amq.fanout"
    )
    source.basic_qos(prefetch_count=10)
    sink = source.connection.channel()
    sink.confirm_delivery()
    with pytest.raises(pika.exceptions.AMQPError):
        for delivery, _, body in source.consume("orders", inactivity_timeout=60):
            sink.basic_publish("", "shipments", body)
            if b"alice" in body:
                source.basic_nack(delivery.delivery_tag, requeue=True)
            else:
                source.basic_ack(delivery.delivery_tag)
    assert [cause[:9] for cause in gate.denials] == ["integrity"]
    assert drain(broker, "shipments") == [*users, "alice"]
    assert holds(lambda: drain(broker, "orders") == ["alice"])
