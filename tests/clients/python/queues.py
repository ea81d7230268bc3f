"""AMQP clients. This is also the module of Celery's worker."""

import os
import subprocess
import sys

import celery
import pika

LARGE = bytes(range(256)) * 2000

app = celery.Celery("queues", backend="rpc://")


@app.task
def add(first, second):
    return first + second


def with_pika(host, steal):
    with pika.BlockingConnection(pika.ConnectionParameters(host)) as connection:
        channel = connection.channel()
        if steal:
            print(channel.basic_get("passwords", auto_ack=True))
            return
        channel.exchange_declare("sales", "topic", durable=True)
        channel.queue_declare("jobs", durable=True)
        channel.queue_bind("jobs", "sales", "order.#")
        replies = channel.queue_declare("", exclusive=True).method.queue
        channel.confirm_delivery()
        channel.basic_qos(prefetch_count=10)
        headers = {"user": "alice", "tries": 3, "tags": ["a", None], "at": {"b": True}}
        properties = pika.BasicProperties(headers=headers, reply_to=replies)
        for _ in range(20):
            channel.basic_publish("sales", "order.new", LARGE, properties)
        channel.basic_nack(channel.basic_get("jobs")[0].delivery_tag)
        jobs = channel.consume("jobs")
        for _ in range(20):
            delivery, properties, body = next(jobs)
            assert body == LARGE
            channel.basic_publish("", properties.reply_to, "ok")
            channel.basic_ack(delivery.delivery_tag)
        channel.cancel()
        assert channel.basic_get(replies, auto_ack=True)[2] == b"ok"
        channel.basic_publish("", "jobs", "done")


def with_celery(host, steal):
    os.environ["CELERY_BROKER_URL"] = f"amqp://{host}"
    if steal:
        with app.connection() as connection:
            print(connection.channel().basic_get("passwords", no_ack=True).body)
        return
    argv = [sys.executable, "-m", "celery", "--app=queues", "worker"]
    with subprocess.Popen(argv) as worker:
        try:
            assert add.delay(1, 2).get(60) == 3
            assert add.apply_async((1, 2), countdown=1).get(30) == 3
            assert (add.s(1, 2) | add.s(4))().get(30) == 7
            assert app.control.ping(limit=1, timeout=30)
        finally:
            worker.terminate()


CLIENTS = {"pika": with_pika, "celery": with_celery}
