"""PostgreSQL's protocol: logins, pipelines, prepared statements and settings."""

import pytest

from tests.harness import postgres
from tests.harness.court import RENT, Court, document, integrity, request, why
from tests.harness.postgres import (
    DONE,
    ERROR,
    EXECUTE,
    READY,
    SYNC,
    Postgres,
    bind,
    message,
    parse,
)

RULES = document(
    [
        RENT,
        request("postgres", "select", "shop.*"),
        request("postgres", "select", "items"),
        request("postgres", "delete", "carts", kind="row"),
        request("postgres", "set", "role"),
    ],
    [integrity("row", "sql:name")],
)
PARSED, ASK_TLS = message("1"), b"\0\0\0\x08\x04\xd2\x16\x2f"


def client(size=1 << 30, **settings):
    return Postgres(Court(RULES), size, **settings)


@pytest.mark.parametrize("size", [1, 6, 1 << 30])
def test_both_protocols_are_judged(size):
    one = client(size)
    assert one.query("SELECT * FROM items") is one.run("SELECT * FROM a.items") is None
    for way in (client(size).query, one.run):
        assert (
            way("SELECT * FROM users") == "request: no rule allows select public.users"
        )


def test_a_bare_table_is_in_no_schema_of_the_servers_own():
    assert client().query("SELECT * FROM mysql.items") is None
    for schema in ("pg_catalog", "information_schema", "pg_toast"):
        assert client().query(f"SELECT * FROM {schema}.items")


def test_a_variable_is_named_whole():
    assert client().query("SET ROLE a") is None
    assert "set request.role" in client().query("SET request.role = 'a'")


@pytest.mark.parametrize(
    "settings",
    [
        {"session_replication_role": "replica"},
        {"options": "-c datestyle=ISO --Session-Replication-Role=replica"},
        {"options": "-d 5"},
        {"replication": "true"},
    ],
)
def test_a_logins_settings_need_rules(settings):
    assert client(DateStyle="ISO", options="-c lock_timeout=1s").login is None
    assert client(**settings).login


def test_the_server_may_decline_tls_and_not_take_it():
    for answer, is_plain in ((b"N", True), (b"S", False)):
        court = Court(RULES)
        connection = court.connect("out", "postgres")
        assert court.drip(connection, ASK_TLS, 3).allowed
        assert court.drip(connection, answer, 1, False).allowed is is_plain
    connection = court.connect("out", "postgres")
    assert "unanswered" in why(court.drip(connection, ASK_TLS + postgres.startup(), 99))


def test_a_search_path_counts_alone_once_it_is_committed():
    assert client(search_path="shop").query("SELECT * FROM users") is None
    one = client()
    assert one.run("SET search_path TO shop") is one.query("SELECT * FROM a") is None
    assert one.query("RESET ALL") is None
    assert "public.a" in one.query("SELECT * FROM a")


SET = message("Q", "SET search_path TO shop")
UNSURE = {
    "it is unanswered": ([SET], []),
    "it failed": ([SET], [ERROR, READY]),
    "a transaction is open": ([SET], [DONE, message("Z", b"T")]),
    "it is local": ([message("Q", "SET LOCAL search_path TO shop")], [DONE, READY]),
    "another follows": ([SET, message("Q", "RESET ALL")], [DONE, READY]),
    "it was only bound": (
        [parse("SET search_path TO shop"), bind(), SYNC],
        [PARSED, message("2"), READY],
    ),
}


@pytest.mark.parametrize(("said", "answers"), UNSURE.values(), ids=UNSURE)
def test_until_then_the_old_one_counts_too(said, answers):
    one = client()
    assert one.send(*said) is one.server(*answers) is None
    assert "public.a" in one.query("SELECT * FROM a")


@pytest.mark.parametrize("closing", [b"", message("C", b"S", "s")])
@pytest.mark.parametrize("is_answered", [False, True])
def test_a_refused_statement_does_not_hide_an_older_one(closing, is_answered):
    one = client()
    assert one.send(parse("DELETE FROM carts", "s"), SYNC) is None
    assert one.server(PARSED, READY) is None
    assert (
        one.send(parse("SELECT nonsense"), closing, parse("SELECT 1", "s"), SYNC)
        is None
    )
    if is_answered:
        assert one.server(ERROR, READY) is None
    assert one.send(bind(name="s"), EXECUTE, SYNC)


def test_each_run_needs_its_own_reason():
    one = client()
    one.court.serve({"user": 7})
    describe = message("D", b"S", "s")
    assert one.send(parse("DELETE FROM carts WHERE name = $1", "s"), describe) is None
    assert one.server(PARSED, message("t", b"\0\1\0\0\0\x17"), message("n")) is None
    run = bind(b"\0\0\0\7", name="s"), EXECUTE, SYNC
    assert one.send(*run) is None
    assert one.send(*run).startswith("integrity")


@pytest.mark.parametrize(
    "change",
    ["SET standard_conforming_strings = off", "SET NAMES 'SJIS'"],
)
def test_text_that_a_setting_could_change_is_refused(change):
    text = "SELECT '表\\' FROM items"
    one = client()
    assert one.query(text) is one.query(change) is one.query("SELECT 'a'") is None
    assert one.query(text).startswith("protocol")


def test_sizes():
    rows = "SELECT * FROM items WHERE a IN (1" + ", 2" * 340_000 + ")"
    assert client().query(rows) is None
    assert client().query(rows + " " * 100_000).startswith("limit")
    one = client(1 << 16)
    assert one.run("SELECT $1 FROM items", bytes(30 << 20)) is None
    assert one.connection.buffered < 10_000


def test_closed_statements_cost_nothing():
    one = client()
    for number in range(300):
        assert one.send(parse("SELECT 1", f"s{number}"), SYNC) is None
        assert one.server(PARSED, READY) is one.query(f"DEALLOCATE s{number}") is None
    assert one.connection.buffered == 0


def test_a_call_for_a_large_object_is_refused():
    assert "large object" in client().send(message("F", bytes(10)))
