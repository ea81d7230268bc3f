"""Redis's commands need a rule for each key."""

import hashlib
import random

import pytest

from flowtap.monitor.gate.protocols.redis import commands
from tests.harness.court import RENT, Court, document, integrity, request, why

SCRIPT = "return redis.call('get', KEYS[1])"
SHA = hashlib.sha1(SCRIPT.encode()).hexdigest()
CARTS = document(
    [
        request("redis", "*", "cart:*"),
        request("redis", "get", "price:*"),
        request("redis", "script", SHA),
        request("redis", "config|get", "*"),
    ]
)


def command(*words):
    words = words[0].split() if len(words) == 1 else words
    raw = [word.encode() if isinstance(word, str) else word for word in words]
    return b"*%d\r\n" % len(raw) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in raw)


def sent(data, rules=CARTS, size=1 << 30):
    court = Court(rules)
    return why(court.drip(court.connect("out", "redis"), data, size))


ALLOWED = [
    *map(command, ("HELLO 3", "AUTH a b", "CLIENT SETINFO lib-name x", "SELECT 1")),
    *map(command, ("MULTI", "get price:1", "MSET cart:1 admin cart:2 b", "EXEC")),
    *map(command, ("BLPOP cart:1 cart:2 5", "CONFIG GET dir", "SORT cart:1 DESC")),
    command("XREAD COUNT 1 STREAMS cart:1 cart:2 0 0"),
    command("SET", "cart:1", command("FLUSHALL")),
    command("EVAL", SCRIPT, "1", "cart:1", "admin"),
    command("SCRIPT", "LOAD", SCRIPT),
    command(f"EVALSHA {SHA.upper()} 1 cart:1"),
    b"PING\r\n",
]
FORBIDDEN = {
    "config|set *": command("CONFIG SET dir /root"),
    "flushall *": command("FLUSHALL"),
    "keys *": command("KEYS cart:*"),
    "set price:1": command("SET price:1 0"),
    "mget admin": command("MGET cart:1 admin"),
    "rename admin": command("RENAME admin cart:1"),
    "zunionstore admin": command("ZUNIONSTORE cart:1 2 cart:2 admin"),
    "sort *": command("SORT cart:1 GET admin"),
    "georadius *": command("GEORADIUS cart:1 1 1 9 km STORE\0 admin"),
    "xread admin": command("XREAD STREAMS cart:1 admin 0 0"),
    "psubscribe *": command("PSUBSCRIBE cart:[a]"),
    "eval admin": command(f"EVALSHA {SHA} 1 admin"),
    "script ": command("EVAL", "redis.call('flushall')", "1", "cart:1"),
    "json.get *": command("JSON.GET cart:1"),
}


@pytest.mark.parametrize("seed", range(40))
def test_a_pipeline_is_stopped_at_its_forbidden_command(seed):
    chance = random.Random(seed)
    honest = b"".join(chance.sample(ALLOWED, len(ALLOWED)))
    name, bad = list(FORBIDDEN.items())[seed % len(FORBIDDEN)]
    size = chance.choice([1, 2, 9, 1 << 30])
    assert sent(honest + bad[:-1], size=size) is None
    assert f"request: no rule allows {name}" in sent(honest + bad, size=size)


@pytest.mark.parametrize(
    "data",
    [
        b"FLUSHALL\r\n",
        b"*1\n$8\nFLUSHALL\n",
        b"*01\r\n$4\r\nPING\r\n",
        b"*-1\r\n",
        b"*1\r\n+PING\r\n",
        b"*1\r\n$4\r\nPINGxx" + command("FLUSHALL"),
        command(b"GET\0", "cart:1"),
        b"\x16\x03\x01",
        b"POST / HTTP/1.1\r\n",
    ],
)
def test_other_forms_are_refused(data):
    assert sent(data).startswith("protocol")


def test_a_value_is_not_held_and_keys_are_limited():
    court = Court(CARTS)
    connection = court.connect("out", "redis")
    large = command("SET", "cart:1", bytes(64 << 20))
    assert court.drip(connection, large[:-9], 1 << 16).allowed
    assert connection.buffered < 1000
    assert sent(command("GET", "cart:" + "a" * commands.MAX_KEY)).startswith("limit")
    many = ["cart:1"] * commands.MAX_ARGUMENTS
    assert sent(command("DEL", *many)) is None
    assert sent(command("DEL", *many, "cart:1")).startswith("limit")


def test_a_part_of_a_key_may_be_bound():
    rule = request("redis", "set", "cart:*", kind="keep")
    court = Court(document([RENT, rule], [integrity("keep", "key:2")]))
    court.serve({"user": "alice"})
    causes = [
        why(court.drip(court.connect("out", "redis"), command(f"SET cart:{name} 1"), 9))
        for name in ("bob", "alice", "alice")
    ]
    assert [cause and cause[:9] for cause in causes] == ["integrity", None, "integrity"]


@pytest.mark.parametrize("has_left", [False, True])
def test_a_subscription_ends_with_its_rule(has_left):
    court = Court(CARTS)
    connection = court.connect("out", "redis")
    said = command("SUBSCRIBE cart:1") + command("UNSUBSCRIBE") * has_left
    assert court.drip(connection, said, 99).allowed
    ended = court.load(document([request("redis", "get", "cart:*")]))
    expected = [] if has_left else ["request: no rule allows subscribe cart:1"]
    assert [why(verdict) for _, verdict in ended] == expected
