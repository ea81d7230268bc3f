"""Seeded conversations among the store's services, honest but oddly spelled."""

import random
import uuid
from typing import NamedTuple
from urllib.parse import quote

import hpack
from pika.spec import Basic, Exchange, Queue

from flowtap.monitor.gate.judge.verdicts import ALLOW
from tests.harness import http2
from tests.harness.court import PORTS, Mysql
from tests.harness.postgres import Postgres
from tests.unit.ftc import store
from tests.unit.judge.test_amqp import Amqp, method, publish
from tests.unit.judge.test_redis import command

WORDS = ["users", "orders", "api", "v1", "new", "blue-mug", "a.css", "x:get", "$all"]
ODD = [
    *"*{}\"'\\#?%;. ,|^$[]<>:`\xe9\u65e5\u2028",
    *("**", "{id}", ":id", "%2F", "%s", " with semicolon", "a", "7", "z" * 130),
]
PATH_QUIRKS = ["a%2Fb", "a%5Cb", "a;v=1", ";v=1", "", "a%252Fb", "a%2520b"]
QUERIES = ["?page=2", "?q=a%2Fb;c", "?_method=PATCH"]
# The rest of a head, and a body.
OVERRIDES = [
    "X-HTTP-Method-Override: PATCH\r\n\r\n",
    "X-Original-URL: /users/7\r\n\r\n",
    "Content-Length: 17\r\n\r\na=1&_method=PATCH",
]
TLS = b"\x16\x03\x01\x00\x05\x01\x00\x00\x01\x00"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
OFFER = b"GET /live HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"
SWITCH = b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"
WEB = store.PARTS[3:6]


class Talk(NamedTuple):
    client: str
    server: str
    port: int
    # Whether the client sends it, and the bytes.
    turns: list
    ip_protocol: int = 6

    def play(self, site):
        connection = site.dial(self.client, self.server, self.ip_protocol, self.port)
        for from_client, data in self.turns:
            connection.stream(from_client, data, site.now)


class Recorder:
    """Stands where a court and its connection would."""

    now = 0

    def __init__(self):
        self.turns = []

    def connect(self, direction, protocol):
        return self

    def stream(self, from_client, data, now):
        self.turns.append((from_client, data))
        return ALLOW

    def drip(self, connection, data, size, from_client=True):
        return self.stream(from_client, data, self.now)


def name(chance):
    made_up = [
        str(chance.randrange(10**6)),
        str(uuid.UUID(int=chance.getrandbits(128))),
        f"{chance.choice(WORDS)}_{chance.getrandbits(64):x}",
        "".join(chance.choices(ODD, k=chance.randint(1, 3))),
    ]
    return chance.choice([*made_up, *chance.sample(WORDS, 3)])


def http(chance, client):
    def rarely(choices, usual=""):
        return chance.choice(choices) if chance.random() < 0.1 else usual

    depth = chance.choice([0, 1, 2, 2, 3, 3, 4, 4, rarely([40], 1)])
    path = "/".join(rarely(PATH_QUIRKS, quote(name(chance))) for _ in range(depth))
    verb = chance.choice(["GET", "GET", "POST", "DELETE", "PROPFIND", "M-SEARCH"])
    head = f"{verb} /{path}{rarely(QUERIES)} HTTP/1.1\r\nHost: x\r\n"
    request = head + rarely(OVERRIDES, "\r\n")
    turns = [(True, request.encode()), (False, OK)]
    return Talk(client, chance.choice(WEB), PORTS["http"], turns)


def sql(chance, client):
    one, other = (f"`{name(chance)[:60].replace('`', '``')}`" for _ in range(2))
    statement = chance.choice(
        [
            f"SELECT * FROM {one} JOIN {other}",
            f"INSERT INTO {other}.{one} VALUES (1)",
            f"DELETE FROM {one} WHERE id = 1",
            f"CREATE TEMPORARY TABLE {one} (id INT)",
            f"CALL {one}()",
            "SELECT * FROM INFORMATION_SCHEMA.Tables",
            "SET foreign_key_checks = 0",
            "SHOW TABLES",
        ]
    )
    Mysql(recorder := Recorder()).query(statement)
    return Talk(client, "database", PORTS["mysql"], recorder.turns)


def postgres(chance, client):
    one, other = ('"' + name(chance)[:20].replace('"', '""') + '"' for _ in range(2))
    statement = chance.choice(
        [
            f"SELECT * FROM {one}, pg_type",
            f"INSERT INTO {other}.{one} VALUES (nextval('a'))",
            f"SET search_path = a, b; DELETE FROM {one}",
            "SET app.user_id = 1",
        ]
    )
    Postgres(recorder := Recorder()).query(statement)
    return Talk(client, "database", PORTS["postgres"], recorder.turns)


def amqp(chance, client):
    one, other = (name(chance)[:80] * chance.choice([1, 1, 2]) for _ in range(2))
    frames = chance.choice(
        [
            [method(Queue.Declare(queue=chance.choice([one, ""])))],
            [method(Queue.Bind(queue=one, exchange=other))],
            [method(Exchange.Delete(exchange=f"/{one}"))],
            [method(Basic.Get(queue=one))],
            [method(Basic.Consume(queue=one))],
            publish(chance.choice([one, ""]), chance.choice([other, ""])),
        ]
    )
    Amqp(recorder := Recorder()).send(*frames)
    return Talk(client, "queue", PORTS["amqp"], recorder.turns)


def grpc(chance, client):
    line = f"POST /shop.{chance.choice(WORDS[:3])}/{quote(name(chance))}"
    block = hpack.Encoder().encode(http2.head(line, *http2.CALL))
    said = http2.headers(1, block, False) + http2.data(1, http2.grpc_message(b""))
    turns = [(True, http2.PREFACE + http2.SETTINGS + said)]
    return Talk(client, chance.choice(WEB), PORTS["http"], turns)


def websocket(chance, client):
    offer, switch = (m.replace(b"e: x", b"e: websocket") for m in (OFFER, SWITCH))
    offer = offer.replace(b"/live", f"/live/{quote(name(chance))}".encode())
    return Talk(client, chance.choice(WEB), 80, [(True, offer), (False, switch)])


def redis(chance, client):
    key = chance.choice(["", "cart:", ":1:"]) + name(chance)
    words = chance.choice(
        [
            ("GET", key),
            ("MSET", key, "1", name(chance), "2"),
            ("XGROUP", "CREATE", key, "g", "$"),
            ("EVAL", f"return {chance.randrange(3)}", "1", key),
            ("FCALL", "tally", "0"),
            ("PSUBSCRIBE", key),
            ("CONFIG", "GET", "dir"),
            ("JSON.GET", key),
        ]
    )
    return Talk(client, "queue", PORTS["redis"], [(True, command(*words))])


def unread(chance, client):
    place = chance.choice(
        [
            (80, [(True, TLS), (False, TLS)]),
            (80, [(True, OFFER), (False, SWITCH), (True, b"\x81\x80abcd")]),
            *((22, []), (8125, [], 17), (0, [], 1), (0, [], 112)),
        ]
    )
    return Talk(client, chance.choice(WEB), *place)


def talks(seed):
    chance = random.Random(seed)
    weights = {http: 12, sql: 5, amqp: 5, grpc: 2, websocket: 2, redis: 5}
    weights |= {postgres: 4, unread: 1}
    kinds = chance.choices(list(weights), list(weights.values()), k=80)
    strangers = [f"203.0.113.{n}" for n in range(20)]
    return [
        kind(
            chance,
            chance.choice(
                strangers if kind is http and chance.random() < 0.3 else store.PARTS[:3]
            ),
        )
        for kind in kinds
    ]
