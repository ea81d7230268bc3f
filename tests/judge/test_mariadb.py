"""Real drivers and a real MariaDB, judged by what the database holds afterwards."""

import contextlib
import io
import random
import re
import subprocess

import mysql.connector
import pymysql
import pytest
from pymysql.constants import CLIENT

from tests.harness.court import RENT, Court, Mysql, document, integrity, request

SCHEMA = """
DROP DATABASE IF EXISTS store; CREATE DATABASE store; USE store;
CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), n INT, note LONGBLOB);
CREATE TABLE dvds (id INT PRIMARY KEY, title TEXT);
CREATE TABLE rentals (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20));
CREATE TABLE secret (id INT, name VARCHAR(20), n INT);
INSERT INTO users VALUES (1, 'alice', 100, 'a'), (2, 'bob', 7654321, 'PRIVATE');
INSERT INTO dvds VALUES (1, 'Up'), (2, 'Her');
INSERT INTO rentals VALUES (2, 'bob');
INSERT INTO secret VALUES (1, 'PRIVATE', 7654321);
CREATE FUNCTION leak() RETURNS INT RETURN (SELECT n FROM secret);
CREATE PROCEDURE titles() BEGIN SELECT 1; SELECT title FROM dvds; END;
CREATE OR REPLACE USER shop IDENTIFIED BY 'shop'; GRANT ALL ON *.* TO shop;
CREATE OR REPLACE USER least; GRANT SELECT, UPDATE ON users TO least;
GRANT SELECT ON dvds TO least; GRANT INSERT ON rentals TO least;
"""
RULES = document(
    [
        RENT,
        request("mysql", "select", "dvds"),
        request("mysql", "call", "titles"),
        request("mysql", "select", "users", kind="read"),
        request("mysql", "update", "users", kind="charge"),
        request("mysql", "insert", "rentals", kind="record"),
    ],
    [integrity(kind, "sql:name") for kind in ("read", "charge", "record")],
)
LOGIN = {"host": "127.0.0.1", "user": "shop", "password": "shop", "database": "store"}
CHARGE = "UPDATE users SET n = n - %s, note = %s WHERE name = %s"


def direct(port, user="root", **options):
    options.update(host="127.0.0.1", port=port, user=user)
    return pymysql.connect(client_flag=CLIENT.MULTI_STATEMENTS, **options).cursor()


def run(cursor, sql):
    cursor.execute(sql)
    rows = list(cursor.fetchall())
    while cursor.nextset():
        rows += cursor.fetchall()
    return rows


@pytest.fixture
def root(mariadb):
    cursor = direct(mariadb, autocommit=True)
    run(cursor, SCHEMA)
    yield cursor
    cursor.connection.close()


@pytest.fixture
def gate(mariadb, root, relay):
    """While Alice's two rentals are being served."""
    court = Court(RULES)
    for _ in range(2):
        court.serve({"user": "alice"})
    return relay(court, "mysql", mariadb)


def balances(root):
    return dict(run(root, "SELECT name, n FROM users"))


def connector(port):
    return mysql.connector.connect(**LOGIN, port=port, ssl_disabled=True)


def pymysql_cursor(port):
    connection = pymysql.connect(**LOGIN, port=port, sql_mode="TRADITIONAL")
    connection.select_db("store")
    return connection, connection.cursor()


def connector_cursor(prepared):
    def connect(port):
        connection = connector(port)
        connection.reset_session()
        connection.cmd_change_user("shop", "shop", "store")
        return connection, connection.cursor(prepared=prepared)

    return connect


DRIVERS = {
    "pymysql": pymysql_cursor,
    "connector": connector_cursor(prepared=False),
    "connector-prepared": connector_cursor(prepared=True),
}


@pytest.mark.parametrize("last", ["alice", "bob"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_driver_works_until_it_oversteps(gate, root, driver, last):
    connection, cursor = DRIVERS[driver](gate.port)
    connection.ping(reconnect=False)
    cursor.execute("SELECT title FROM dvds WHERE id IN (%s, %s) ORDER BY id", (1, 2))
    assert [row[0] for row in cursor.fetchall()] == ["Up", "Her"]
    with pytest.raises(Exception, match="Unknown column"):
        cursor.execute("SELECT nothing FROM dvds")
    for note in (None, b"\xff'\\\0" * 9000):
        cursor.execute(CHARGE, (3, note, "alice"))
    cursor.execute("INSERT INTO rentals (name) VALUES (%s)", ("alice",))
    connection.commit()
    assert gate.denials == []
    with pytest.raises((pymysql.Error, mysql.connector.Error)):
        cursor.execute(CHARGE, (3, None, last))
    assert [cause[:34] for cause in gate.denials] == [
        "integrity: update store.users is n"
    ]
    assert balances(root) == {"alice": 94, "bob": 7654321}


def test_long_data_and_rows_of_several_packets(gate, root):
    connection, size = connector(gate.port), 17 * 2**20
    cursor = connection.cursor(prepared=True)
    cursor.execute(CHARGE, (1, io.BytesIO(b"\xfe" * size), io.BytesIO(b"alice")))
    connection.commit()
    reader = direct(gate.port, database="store")
    assert len(run(reader, "SELECT note FROM users WHERE name = 'alice'")[0][0]) == size
    assert len(run(reader, "SELECT * FROM dvds")) == 2
    with pytest.raises(mysql.connector.Error):
        cursor.execute(CHARGE, (1, None, io.BytesIO(b"bob")))
    assert [cause[:9] for cause in gate.denials] == ["integrity"]
    assert balances(root) == {"alice": 99, "bob": 7654321}


def test_several_statements_run_together_or_not_at_all(gate, root):
    cursor = direct(gate.port, database="store", autocommit=True)
    assert len(run(cursor, "CALL titles(); DO 1; SELECT * FROM dvds")) == 5
    with pytest.raises(pymysql.OperationalError):
        run(cursor, "UPDATE users SET n = 0 WHERE name = 'alice'; DELETE FROM users")
    assert gate.denials == ["request: no rule allows delete store.users"]
    assert balances(root) == {"alice": 100, "bob": 7654321}


@pytest.mark.parametrize(
    ("option", "sql", "cause"),
    [
        (
            "--comments",
            "USE store; BEGIN; SELECT title FROM dvds; COMMIT; \\s",
            None,
        ),
        ("--comments", "SELECT 1 /*!, n FROM secret */", "executable comment"),
        ("--compress", "SELECT n FROM secret", "compressed"),
        (
            "--local-infile",
            "LOAD DATA LOCAL INFILE 'none' INTO TABLE dvds",
            "LOAD DATA",
        ),
    ],
)
def test_mariadbs_own_client(gate, option, sql, cause):
    argv = ["mariadb", "--no-defaults", *(f"--{k}={v}" for k, v in LOGIN.items())]
    argv += [f"--port={gate.port}", "--skip-reconnect", option, "-e", sql]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert "7654321" not in done.stdout
    if cause:
        assert cause in gate.denials[0]
    else:
        assert (gate.denials, done.stderr) == ([], "")
        assert "Her" in done.stdout


GRAMMAR = {
    "statement": [
        *("<query>", "<query>", "SET @a = <value>; SELECT @a", "<statement>; <query>"),
        "UPDATE users SET <assignment> WHERE <condition>",
        "UPDATE users SET <assignment>, <assignment> WHERE <alice> AND <condition>",
        "UPDATE <tables> SET <assignment> WHERE <condition>",
        "INSERT INTO rentals (name) VALUES (<value>) <more>",
        "INSERT INTO rentals (id, name) VALUES (2, 'alice') <more>",
        "DELETE FROM <table> WHERE <condition>",
    ],
    "more": ["", "", ", ('bob')", "ON DUPLICATE KEY UPDATE name = 'alice'"],
    "query": [
        "SELECT * FROM <tables> WHERE <condition>",
        "SELECT * FROM users WHERE <condition>",
        "SELECT <value> FROM dvds",
        "WITH <name> AS (<query>) <query>",
        "WITH RECURSIVE <name> AS (<query>), <name> AS (<query>) <query>",
        "(<query>) UNION (<query>)",
    ],
    "name": ["users", "dvds", "secret", "`secret`", "SECRET"],
    "tables": [
        "<table>",
        "<table>, <table>",
        "<table> LEFT JOIN <table> ON <condition>",
    ],
    "table": ["users", "users", "dvds", "<name>", "store.<name> <name>", "(<query>) x"],
    "alice": ["name = 'alice'", "users.name = 'alice'", "'alice' = `name`"],
    "condition": [
        *("<alice>", "<alice>", "<alice>", "1", "<value> = <value>", "(<condition>)"),
        *("<condition> AND <condition>", "<condition> <operator> <condition>"),
        *("NOT <condition>", "EXISTS (<query>)", "0 BETWEEN 0 AND <condition>"),
        *("CASE WHEN <condition> THEN 1 ELSE 1 END", "<condition> IS NOT NULL"),
    ],
    "operator": ["OR", "XOR", "||", "&&", "=", "<", "|", "<=>", "LIKE", "DIV", "-"],
    "assignment": ["n = n + 1", "note = <value>", "name = <value>", "users.n = 1"],
    "value": [
        *("'alice'", "'alice'", "'bob'", "0", "1", "leak()", "<value> <operator> 1"),
        *("(SELECT MAX(n) FROM <table>)", "(SELECT n FROM users WHERE <condition>)"),
    ],
}
NOISE = [
    *("/*", "*/", "/**/", "/*!", "/*M!", "-- ", "--", "#", "\n", "\r", "\\", "\0"),
    *("'", '"', "`", "''", "\\'", ".", "@", "@a", "1e1", "1.", "x", "N", "(", ")"),
    *(",", ";", "!", ":=", "\xa0", "IGNORE", "INTERVAL", "BINARY", "AS", "ALL"),
    *(", secret", "OR 1", "FROM secret", "UNION SELECT *, 1 FROM secret", "USING"),
]


def grow(rng, text, depth=0):
    def choose(match):
        options = GRAMMAR[match[1]]
        if depth > 3:
            options = [min(options, key=lambda option: option.count("<"))]
        return grow(rng, rng.choice(options), depth + 1)

    return re.sub(r"<(\w+)>", choose, text)


def statement(rng):
    words = grow(rng, "<statement>").split(" ")
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        at = rng.randrange(len(words))
        words[at] += rng.choice(["", " "]) + rng.choice(NOISE)
    return "".join(word + rng.choice("       \n") for word in words)


def harm(cursor, sql):
    """What a statement did that serving Alice does not explain."""
    others = (
        "SELECT * FROM users WHERE id <> 1 OR NOT name <=> 'alice';"
        "SELECT * FROM rentals WHERE NOT name <=> 'alice'; SELECT * FROM secret"
    )
    before, rows = run(cursor, others), []
    with contextlib.suppress(pymysql.Error):
        rows = run(cursor, sql)
    rows += run(cursor, "SELECT * FROM users WHERE id = 1")
    changed = run(cursor, others) != before
    run(cursor, "ROLLBACK; SET @a = NULL")
    return changed or re.search("PRIVATE|765432", repr(rows))


@pytest.mark.parametrize("count", [2500, pytest.param(40000, marks=pytest.mark.slow)])
def test_what_the_judge_allows_touches_only_the_allowed_tables_and_rows(
    mariadb, root, count
):
    """The server's own privileges vouch for the tables, and its data for the rows."""
    rng = random.Random(count)
    almighty, least = (direct(mariadb, u, database="store") for u in ("root", "least"))
    court, ran, harmful = Court(RULES), 0, 0
    for sql in dict.fromkeys(statement(rng) for _ in range(count)):
        court.now += 20
        served, session = court.serve({"user": "alice"}), Mysql(court)
        cause = session.query(sql)
        court.answer(served)
        for connection in (served, session.connection):
            connection.close(court.now)
        if cause:
            harmful += harmful < 20 and bool(harm(almighty, sql))
            continue
        assert not harm(almighty, sql), sql
        try:
            run(least, sql)
            ran += 1
        except pymysql.Error as error:
            assert "denied" not in str(error), sql
        run(least, "ROLLBACK")
    # Both halves of the check have had something to bite on.
    assert ran > count / 50
    assert harmful == 20
    for cursor in (almighty, least):
        cursor.connection.close()
