"""Damaged streams get a verdict, never an exception, and leave nothing held."""

import random
import struct

import hpack
import pytest
from pika.spec import Basic, Channel, Queue

from tests.harness import http2
from tests.harness import postgres as pg
from tests.harness.court import RENT, Court, Mysql, document, integrity, packet, request
from tests.unit.judge.test_amqp import content, method, publish
from tests.unit.judge.test_redis import command
from tests.unit.judge.test_tls_names import RETRY
from tests.unit.judge.test_websocket import FRAMES, SWITCHING

RULES = document(
    [
        RENT,
        request("amqp", "deliver", "*", "in", kind="rent"),
        request("amqp", "*", "q"),
        request("amqp", "publish", "e", kind="message"),
        request("mysql", "*", "*", kind="row"),
        request("postgres", "*", "*", kind="row"),
        request("http", "*", "/a/{a}/**", kind="call"),
        request("http", "grpc", "/shop.Billing/*", kind="method"),
        request("http", "websocket", "/live"),
        request("redis", "*", "*"),
        request("tls", "connect", "*.example"),
        request("redis", "mset", "cart:*", kind="key"),
    ],
    [
        integrity("message", "json:user"),
        integrity("method", "grpc:1"),
        integrity("key", "key:2"),
        integrity("row", "sql:name"),
        *(integrity("call", value) for value in ("json:user", "query:user", "path:a")),
    ],
)
OK = packet(b"\0\0\0\2\0\0\0", 1)
MYSQL = [
    (True, packet(b"\x03SET NAMES 'utf8'; USE store; SELECT 1 FROM t WHERE name='a'")),
    (False, b"".join(packet(p, 1) for p in (b"\1", b"\3def", b"\1x", b"\xfe\0\0\2\0"))),
    (True, packet(b"\x16UPDATE t SET n = -1.5, m = ? WHERE name = ?")),
    (False, packet(struct.pack("<BIHHBH", 0, 1, 0, 2, 0, 0), 1) + packet(b"\3d") * 2),
    (True, packet(b"\x18\1\0\0\0\0\0data")),
    (True, packet(b"\x17\1\0\0\0\0\1\0\0\0\0\1\xfd\0\xfd\0\1a")),
    (False, OK),
    (True, packet(b"\x19\1\0\0\0") + packet(b"\x11me\0\0store\0\x2d\0")),
    (False, OK),
]
AMQP = [
    (True, b"AMQP\0\0\x09\x01" + method(Channel.Open())),
    (True, method(Queue.Declare(queue="q", arguments={"a": [1, "b"]}))),
    (True, method(Basic.Consume(queue="q"))),
    (False, method(Queue.DeclareOk("q", 0, 0)) + method(Basic.ConsumeOk("t"))),
    (False, method(Basic.Deliver("t", 1, False, "", "q"))),
    (False, b"".join(content({"user": "a"}, headers={"a": 1}))),
    (True, b"".join(publish("e", body={"user": "a"}, headers={"CC": ["q"]}))),
    (True, method(Basic.Nack(1))),
]
BODY = b'{"user": "a", "b": [1.50, {"c": "\\ud800"}]}'
HEAD = (
    b"POST /a/a/%41?user=a&b=%20 HTTP/1.1\r\nUpgrade: h2c\r\nConnection: upgrade\r\n"
    b"Content-Type: application/json; charset=utf-8\r\n"
)
HTTP = [
    (True, b"PROXY TCP4 10.0.0.9 10.0.0.2 4000 80\r\n" + HEAD),
    (True, b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)),
    (False, b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 OK\r\n\r\n"),
    (True, HEAD + b"Transfer-Encoding: chunked\r\n\r\n%x;a=b\r\n" % len(BODY)),
    (True, BODY + b"\r\n0\r\n\r\n"),
    (False, b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na"),
]

_encode = hpack.Encoder().encode
_POST = http2.head("POST /a/a?user=a", *http2.JSON)
_CALL = http2.head("POST /shop.Billing/Bill", *http2.CALL)
HTTP2 = [
    (True, http2.PREFACE + http2.SETTINGS),
    (True, http2.headers(1, _encode(_POST), False, pad_length=2, depends_on=0)),
    (True, http2.data(1, BODY) + http2.headers(3, _encode(_CALL), False, False)),
    (False, http2.SETTINGS + http2.headers(1, b"\x88", False) + http2.data(1, b"a")),
    (True, http2.continuation(3, b"")),
    (True, http2.data(3, http2.grpc_message(http2.field(1, "a")), False)),
    (True, http2.reset(3)),
]
WEBSOCKET = [
    (True, b"GET /live HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"),
    (False, SWITCHING),
    (True, FRAMES[:300]),
]
REDIS = [
    (True, command("MSET cart:a 1") + command("EVAL", "return 1", "1", "k")),
    (True, command("XREAD COUNT 1 STREAMS a 0") + command("SUBSCRIBE a b")),
    (True, command("UNSUBSCRIBE a") + command("CONFIG GET dir") + b"PING\r\n"),
]
POSTGRES = [
    (True, pg.startup(options="-c search_path=a")),
    (False, pg.WELCOME + pg.READY),
    (True, pg.message("Q", "SET search_path = 'a', b; SELECT E'\\'', $a$b$a$::int")),
    (False, pg.DONE + pg.READY),
    (True, pg.parse("UPDATE t SET a[1] = -1.5 WHERE name = $1 AND (b).x", "s", [0])),
    (True, pg.message("D", b"S", "s") + pg.SYNC),
    (False, pg.message("1") + pg.message("t", b"\0\1\0\0\0\x19") + pg.message("n")),
    (True, pg.bind(b"a", name="s") + pg.EXECUTE + pg.SYNC + pg.message("C", b"S", "s")),
    (False, pg.READY + pg.message("2") + pg.ERROR + pg.READY),
]
HELLO = b"".join(
    (
        b"\x16\3\1\0\x51\1\0\0\x4d\3\3" + bytes(33) + b"\0\2\x13\1\1\0\0\x22",
        b"\0\0\0\x0e\0\x0c\0\0\x09a.example",
        b"\0\x10\0\5\0\3\2h2" + b"\0\x2b\0\3\2\3\4",
    )
)
SAMPLES = {
    "tls": ("tls", [(True, HELLO), (False, RETRY), (True, HELLO)]),
    "postgres": ("postgres", POSTGRES),
    "mysql": ("mysql", MYSQL),
    "amqp": ("amqp", AMQP),
    "http": ("http", HTTP),
    "http2": ("http", HTTP2),
    "websocket": ("http", WEBSOCKET),
    "redis": ("redis", REDIS),
}


def damaged(rng, turns):
    turns = [(way, bytearray(data)) for way, data in turns]
    for _ in range(rng.randint(1, 3)):
        data = rng.choice(turns)[1]
        data[rng.randrange(len(data))] = rng.choice([*data, 0, 255, rng.randrange(256)])
    return [(way, bytes(data)) for way, data in turns]


def play(court, protocol, turns):
    served = [court.serve({"user": "a"}) for _ in range(2)]
    if protocol == "mysql":
        connection = Mysql(court).connection
    else:
        connection = court.connect("out", protocol)
    verdicts = [connection.stream(*turn, court.now) for turn in turns]
    connection.hang_up(True, court.now)
    for one in (connection, *served):
        one.close(court.now)
    court.now += 100
    return verdicts[-1].allowed


def held(court):
    court.judge.tick(court.now)
    return court.judge._projects["project"].budget.held


@pytest.mark.parametrize("mode", ["enforce", "audit"])
@pytest.mark.parametrize(("protocol", "turns"), SAMPLES.values(), ids=SAMPLES)
def test_damage(protocol, turns, mode):
    court, rng = Court(RULES | {"mode": mode}), random.Random(0)
    assert play(court, protocol, turns)
    outcomes = {play(court, protocol, damaged(rng, turns)) for _ in range(200)}
    assert outcomes == {True, mode == "audit"}
    assert held(court) == 0
