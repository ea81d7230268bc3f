"""A server's own sql_mode, which it does not announce, hides nothing from the gate."""

import contextlib

import pymysql
import pytest

from tests.harness.court import Court, Mysql, document, request
from tests.judge.test_mariadb import RULES, SCHEMA, direct, run

ALIAS = "SELECT note FROM users JOIN (SELECT 'bob' AS alice) d WHERE users.name = "
#: Each has the user who is being served, and SQL that reads what is not theirs.
QUOTED = {
    "a function": ("alice", 'SELECT "leak"()'),
    "one after a comment": ("alice", 'SELECT "leak" /**/ ()'),
    "the column itself": ("NAME", 'SELECT note FROM users WHERE name = "NAME"'),
    "a derived column": ("alice", ALIAS + '"alice"'),
    "an outer alias": (
        "alice",
        """SELECT 'bob' alice, (SELECT note FROM users WHERE name = "alice")""",
    ),
    "JSON_TABLE": (
        "alice",
        """SELECT note FROM users, JSON_TABLE('["bob"]', '$[*]' COLUMNS (alice
        VARCHAR(9) PATH '$')) d WHERE users.name = "alice" """,
    ),
}


@pytest.fixture
def server_in(mariadb):
    root = direct(mariadb, autocommit=True)
    run(root, SCHEMA + "CREATE SEQUENCE tickets NOCACHE")

    def set_mode(mode):
        run(root, f"SET GLOBAL sql_mode = '{mode}'")
        return root

    with root.connection:
        yield set_mode
        run(root, "SET GLOBAL sql_mode = DEFAULT")


def serving(user):
    """The gate takes this server for MySQL, which does not announce ANSI_QUOTES."""
    court = Court(RULES)
    court.serve({"user": user})
    return Mysql(court)


@pytest.mark.parametrize(("user", "sql"), QUOTED.values(), ids=QUOTED)
def test_a_name_does_not_pass_for_a_string(server_in, mariadb, user, sql):
    server_in("ANSI_QUOTES")
    rows = repr(run(direct(mariadb, database="store"), sql))
    assert "PRIVATE" in rows or "7654321" in rows
    assert serving(user).query(sql)
    for own in ("CONCAT(@@sql_mode, ',TRADITIONAL')", "'', @a = 1", "DEFAULT"):
        session = serving(user)
        assert session.query(f"SET sql_mode = {own}") is None
        assert bool(session.query(sql)) is not own.startswith("''")
    session = serving(user)
    assert session.query("SET sql_mode = ''") is None
    assert session.query(f"SET sql_mode = DEFAULT; {sql}")


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT n FROM users WHERE name = "alice" AND note IN ("a", ("b"))',
        'SELECT n FROM users JOIN dvds USING (id) WHERE users.name = "alice"',
        'INSERT INTO rentals (name) VALUES ("alice")',
        ALIAS + """'alice' AND note = "a" """,
    ],
)
def test_double_quotes_still_make_strings(sql):
    assert serving("alice").query(sql) is None


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT tickets.NEXTVAL",
        "SELECT 1 FROM dvds tickets WHERE store.`tickets`.`nextval`",
        "SET sql_mode = CONCAT(@@sql_mode, ''); SET @a = tickets.nextval",
    ],
)
@pytest.mark.parametrize("is_allowed", [False, True])
def test_oracles_sequences_need_their_rule(server_in, mariadb, relay, sql, is_allowed):
    root = server_in("ORACLE")
    rules = [request("mysql", "call", "nextval")] * is_allowed
    court = Court(document([request("mysql", "select", "dvds"), *rules]))
    gate = relay(court, "mysql", mariadb)
    with contextlib.suppress(pymysql.OperationalError):
        run(direct(gate.port, database="store"), sql)
    assert (run(root, "SELECT NEXTVAL(tickets)") != [(1,)]) is is_allowed
    denial = "request: no rule allows call store.nextval"
    assert gate.denials == [denial] * (not is_allowed)


@pytest.mark.parametrize(
    ("own", "set_"), [("", "@@sql_mode"), ("", "ANSI"), ("ORACLE", "ANSI")]
)
def test_elsewhere_nextval_is_a_column(server_in, mariadb, relay, own, set_):
    run(server_in(own), "ALTER TABLE dvds ADD nextval INT DEFAULT 5")
    gate = relay(Court(RULES), "mysql", mariadb)
    cursor = direct(gate.port, database="store")
    run(cursor, f"SET sql_mode = {set_}")
    assert run(cursor, "SELECT dvds.nextval FROM dvds") == [(5,), (5,)]


def test_mssqls_brackets_never_pass(server_in, mariadb, relay):
    server_in("MSSQL")
    sql = "SELECT 1 AS ['], n FROM secret -- '"
    assert run(direct(mariadb, database="store"), sql) == [(1, 7654321)]
    gate = relay(Court(RULES), "mysql", mariadb)
    with pytest.raises(pymysql.OperationalError):
        run(direct(gate.port, database="store"), sql)
    assert gate.denials[0].startswith("protocol")
