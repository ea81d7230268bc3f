"""Real drivers and a real PostgreSQL, judged by what the server does."""

import asyncio
import contextlib
import random
import subprocess

import asyncpg
import pg8000.native
import psycopg
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.postgres import functions, tokens
from tests.harness.court import RENT, Court, document, integrity, request
from tests.unit.judge.test_postgres_sql import needs

SCHEMA = """
DROP SCHEMA public CASCADE; CREATE SCHEMA public;
CREATE TABLE items (id serial PRIMARY KEY, name text, stock int DEFAULT 0);
CREATE TABLE secret (name text); INSERT INTO secret VALUES ('s3cret');
INSERT INTO items (name) VALUES ('alice'), ('bob');
"""
ITEMS = [request("postgres", "*", "items")]
CATALOG = [
    request("postgres", "select", f"{s}.*")
    for s in ("pg_catalog", "information_schema")
]
LOGIN = {"host": "127.0.0.1", "user": "postgres"}


@pytest.fixture
def server(postgres):
    with psycopg.connect(**LOGIN, port=postgres, autocommit=True) as direct:
        direct.execute(SCHEMA)
        yield direct


@pytest.fixture
def through(server, postgres, relay):
    ways = []

    def port(rules):
        ways.append(relay(Court(document(rules)), "postgres", postgres))
        return ways[-1].port

    yield port
    assert [way.denials for way in ways] == [[]]


def stock(server):
    return dict(server.execute("SELECT name, stock FROM items").fetchall())


def test_psycopg(through, server):
    with psycopg.connect(**LOGIN, port=through(ITEMS)) as link:
        for _ in range(8):  # It prepares what it has run five times.
            link.execute(
                "UPDATE items SET stock = stock + %s WHERE name = %s", [1, "bob"]
            )
        link.commit()
        with pytest.raises(psycopg.DataError), link.pipeline():
            link.execute("SELECT 1 / %s", [0])
            link.execute("DELETE FROM items WHERE id = %s", [1])
        link.rollback()
        with link.cursor().copy("COPY items (name) FROM STDIN") as copy:
            copy.write_row(["größe'\\"])
        link.cursor().executemany(
            "INSERT INTO items (name) VALUES (%s)", [["a"], ["b"]]
        )
        with link.cursor("walk") as cursor:
            assert len(list(cursor.execute("SELECT * FROM items"))) == 5
    assert stock(server) == {"alice": 0, "bob": 8, "größe'\\": 0, "a": 0, "b": 0}


def test_asyncpg_and_its_pool(through, server):
    async def work(port):
        async with asyncpg.create_pool(**LOGIN, port=port, min_size=1) as pool:
            await pool.executemany("UPDATE items SET stock = $1", [[1], [2]])
            with pytest.raises(asyncpg.UniqueViolationError):
                await pool.execute("INSERT INTO items (id) VALUES ($1)", 1)
            await pool.copy_records_to_table("items", records=[(9, "c", 3)])
            return await pool.fetchval(
                "SELECT count(*) FROM items WHERE id = ANY($1)", [1, 9]
            )

    assert asyncio.run(work(through([*ITEMS, *CATALOG]))) == 2
    assert stock(server) == {"alice": 2, "bob": 2, "c": 3}


def test_pg8000_copies_in_the_extended_protocol(through, server):
    with pg8000.native.Connection(**LOGIN, port=through(ITEMS)) as link:
        link.prepare("UPDATE items SET stock = :n").run(n=4)
        link.execute_unnamed("COPY items (name) FROM STDIN", stream=["c\n"])
        assert link.run("SELECT stock FROM items WHERE name = :n", n="c") == [[0]]
    assert stock(server) == {"alice": 4, "bob": 4, "c": 0}


def test_sqlalchemy_defines_reflects_and_queries(through):
    class Base(orm.DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id = orm.mapped_column(sa.Integer, sa.Identity(), primary_key=True)
        state = orm.mapped_column(sa.Enum("new", "paid", name="state"), index=True)
        total = orm.mapped_column(sa.Numeric(9, 2), sa.CheckConstraint("total > 0"))
        at = orm.mapped_column(sa.DateTime(True), server_default=sa.func.now())

    port = through([request("postgres", "*", "public.*"), *CATALOG])
    url = f"postgresql+psycopg://postgres@127.0.0.1:{port}"
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    Base.metadata.create_all(engine)
    (reflected := sa.MetaData()).reflect(engine)
    assert set(reflected.tables) == {"items", "orders", "secret"}
    with orm.Session(engine) as session:
        session.add_all([Order(state="new", total=n) for n in (1, 2)])
        assert session.scalar(sa.select(sa.func.sum(Order.total))) == 3
    Base.metadata.drop_all(engine)


def test_psql_describes_a_table_list(through):
    argv = [
        "psql",
        "-X",
        "-h",
        "127.0.0.1",
        "-U",
        "postgres",
        "-p",
        str(through(CATALOG)),
    ]
    assert "secret" in subprocess.check_output([*argv, "-c", r"\dt"], text=True)


def test_a_forbidden_statement_changes_no_row(server, postgres, relay):
    rules = [RENT, request("postgres", "update", "items", kind="row")]
    court = Court(document(rules, [integrity("row", "sql:name")]))
    way = relay(court, "postgres", postgres)
    court.serve({"user": "alice"})

    async def restock(name):
        link = await asyncpg.connect(**LOGIN, port=way.port)
        with contextlib.closing(link._transport):
            await link.execute(
                "UPDATE items SET stock = stock + 1 WHERE name = $1", name
            )
            await link.close()

    for name, passes in (("bob", False), ("alice", True), ("alice", False)):
        with (
            contextlib.nullcontext() if passes else pytest.raises(asyncpg.PostgresError)
        ):
            asyncio.run(restock(name))
    assert stock(server) == {"alice": 1, "bob": 0}


def test_the_lists_of_words_are_the_servers(server):
    def column(sql):
        return {row[0] for row in server.execute(sql)}

    reserved = column(
        "SELECT upper(word) FROM pg_get_keywords() WHERE catcode IN ('R', 'T')"
    )
    assert reserved >= tokens.RESERVED
    built_in = column("SELECT proname FROM pg_proc")
    assert built_in >= functions.HARMLESS
    assert not functions.FIELDS & built_in
    volatile = column(
        """SELECT proname FROM pg_proc WHERE provolatile = 'v'
        AND prorettype::regtype::text !~ 'trigger|handler|internal'
        AND NOT 'internal'::regtype = ANY (proargtypes)"""
    )
    ordinary = {
        n for n in volatile if not (functions.is_system(n) or functions.runs_sql(n))
    }
    assert (volatile - ordinary) & functions.HARMLESS == {
        "pg_is_in_recovery",
        "pg_advisory_unlock_all",
    }
    assert ordinary <= {
        *("clock_timestamp", "gen_random_uuid", "random", "timeofday", "current_query"),
        *("currval", "lastval", "nextval", "setval", "set_config", "amvalidate"),
        *("plpgsql_validator", "array_sample", "array_shuffle", "random_normal"),
    }


PIECES = [
    *"'\"\\(),.;*[]$ \n\r",
    *("--", "/*", "*/", "E'", "$$", "$a$", "''", "1", "1e", "::text", "name", "U&"),
    *(
        f" {word} "
        for word in [
            "FROM",
            "AS",
            "IS",
            "DISTINCT",
            "SELECT",
            "WITH",
            "UNION",
            "TABLE",
            "ON",
            "JOIN",
        ]
    ),
    *(" items ", " secret ", " FROM secret ", " WHERE ", " x ", " ONLY "),
]
SEEDS = [
    "SELECT name FROM secret",
    "SELECT 'a' , E'b' , $a$ c $a$ , name /* d */ FROM secret -- e",
    "SELECT ( SELECT name FROM secret ) FROM items x WHERE name IS DISTINCT FROM 'a'",
    "WITH x AS ( SELECT name FROM secret ) SELECT x . name FROM items JOIN x ON true",
    "SELECT name FROM items UNION SELECT name FROM secret",
]


def test_no_text_reads_a_table_that_the_gate_does_not_see(server):
    chance, leaks = random.Random(0), 0
    for _ in range(20_000):
        words = chance.choice(SEEDS).split(" ")
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(words))
            words[at : at + chance.randrange(2)] = [chance.choice(PIECES)]
        sql = "".join(word + " " * (chance.random() < 0.9) for word in words)
        with contextlib.suppress(Unreadable, psycopg.Error):
            needed = needs(sql)
            if "s3cret" in str(server.execute(sql.encode()).fetchall()):
                assert "select secret" in needed, sql
                leaks += 1
    assert leaks > 300
