"""redis-py and a real Redis, judged by what the server holds afterwards."""

import hashlib
import random

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from flowtap.model.rules import redis as model
from flowtap.monitor.gate.protocols.redis.commands import Command
from tests.harness.court import Court, document, request

SCRIPT = "return redis.call('incr', KEYS[1])"
RULES = document(
    [
        request("redis", "*", "cart:*"),
        request("redis", "script", hashlib.sha1(SCRIPT.encode()).hexdigest()),
    ]
)


def connect(port, **options):
    return redis.Redis("127.0.0.1", port, retry=Retry(NoBackoff(), 0), **options)


@pytest.fixture
def server(redis_server):
    with connect(redis_server, protocol=2) as direct:
        direct.flushall()
        yield direct


@pytest.fixture
def way(relay, redis_server):
    return relay(Court(RULES), "redis", redis_server)


@pytest.mark.parametrize("protocol", [2, 3])
def test_honest_work_passes(way, server, protocol):
    with connect(way.port, protocol=protocol, client_name="shop") as client:
        pipeline = client.pipeline()
        pipeline.watch("cart:1")
        pipeline.multi()
        pipeline.hset("cart:1", "dvd", 2).set("cart:2", bytes(100_000)).execute()
        assert client.register_script(SCRIPT)(["cart:3"]) == 1
        with client.pubsub() as listener:
            listener.subscribe("cart:news")
            assert listener.get_message(timeout=30)["type"] == "subscribe"
            assert client.publish("cart:news", "x") == 1
    assert (way.denials, server.dbsize()) == ([], 3)


@pytest.mark.parametrize(
    "attack",
    [
        lambda client: client.config_set("maxclients", 77),
        lambda client: client.eval("redis.call('set', 'admin', 1)", 1, "cart:1"),
        lambda client: client.pipeline().set("cart:1", 1).set("admin", 1).execute(),
    ],
)
def test_an_attack_changes_nothing(way, server, attack):
    with connect(way.port) as client, pytest.raises(redis.ConnectionError):
        attack(client)
    assert way.denials[0].startswith("request: no rule allows")
    assert server.dbsize() == 0
    assert server.config_get("maxclients") != {"maxclients": "77"}


def commands_of(server):
    """Redis's own account of each command and subcommand, as lists."""
    server.set_response_callback("COMMAND", lambda answer, **_: answer)
    top = server.execute_command("COMMAND")
    return {each[0].decode(): each for one in top for each in (one, *one[9])}


def test_the_tables_have_the_servers_commands(server):
    known = commands_of(server)
    assert {name for name in known if known[name][9]} == model.CONTAINERS
    with_keys = {name for name, each in known.items() if each[8]}
    # These need a rule for all keys.
    internal = {"migrate", "pfdebug", "restore-asking"}
    assert with_keys - set(model.KEYS) == internal | {"sunsubscribe"}
    assert not {name for name in model.FREE & set(known) if b"admin" in known[name][2]}


def test_every_key_that_the_server_finds_needs_a_rule(server):
    chance, compared = random.Random(0), set()
    words = ["1", "2", "STREAMS", "STORE", "COUNT", "GROUP"]
    for name in sorted(set(model.KEYS) & set(commands_of(server))):
        for _ in range(150):
            length = chance.randint(1, 9)
            rest = [
                chance.choice([f"k{n}", chance.choice(words)]) for n in range(length)
            ]
            line = [*name.split("|"), *rest]
            try:
                keys = server.execute_command("COMMAND", "GETKEYS", *line)
            except redis.ResponseError:
                continue
            command = Command()
            for word in line:
                command.add(word.encode())
            targets = {operation.target for operation in command.operations()}
            assert model.ANY in targets or {k.decode() for k in keys} <= targets, line
            compared.add(name)
    assert len(compared) > 150
