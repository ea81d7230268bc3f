"""What drivers and ORMs send runs on a real MariaDB, under a rule for their tables."""

import concurrent.futures

import mysql.connector
import pymysql
import pytest

from tests.harness.court import Court, document, request
from tests.harness.waiting import holds
from tests.judge.test_mariadb import direct, run

SCHEMA = """
DROP DATABASE IF EXISTS shop; CREATE DATABASE shop; USE shop;
CREATE TABLE item (id INT PRIMARY KEY, name VARCHAR(20));
INSERT INTO item VALUES (1, 'say "hi"');
CREATE SEQUENCE item_seq NOCACHE;
"""
RULES = [
    request("mysql", "*", "shop.*"),
    request("mysql", "select", "information_schema.*"),
    request("mysql", "set", "foreign_key_checks"),
]
STATEMENTS = {
    "REPLACE": "SET SESSION sql_mode = REPLACE(@@sql_mode, 'STRICT_ALL_TABLES', '')",
    "REPLACE in a query": (
        "SET sql_mode = (SELECT REPLACE(@@sql_mode, 'ONLY_FULL_GROUP_BY', ''))"
    ),
    "sqlx": (
        "SET sql_mode=(SELECT CONCAT(@@sql_mode, ',PIPES_AS_CONCAT,"
        "NO_ENGINE_SUBSTITUTION')),time_zone='+00:00',"
        "NAMES utf8mb4 COLLATE utf8mb4_unicode_ci;"
    ),
    "Drupal": "SET sql_mode = 'ANSI,TRADITIONAL'",
    "Django's engine": "SET default_storage_engine = INNODB",
    "Django's mode": "SET sql_mode = 'STRICT_TRANS_TABLES', innodb_strict_mode = 1",
    "a variable with a rule": "SET FOREIGN_KEY_CHECKS = 0",
    "a timeout": (
        "SET STATEMENT max_statement_time=30 FOR SELECT name FROM item WHERE id = 1"
    ),
    "Hibernate": "select next value for item_seq > 0",
    "JSON_TABLE": (
        """SELECT * FROM JSON_TABLE('[{"a": 1}]', '$[*]' """
        "COLUMNS (a INT PATH '$.a')) t"
    ),
    "a name with a digit first": "SELECT id AS 2fa FROM item",
    "a name beyond ASCII": "SELECT id AS größe FROM item",
    "escaped quotes": r'SELECT id FROM item WHERE name = "say \"hi\""',
    "JDBC's getColumns": (
        "SELECT COLUMN_NAME FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_NAME = 'item'"
    ),
    "a batch": "SELECT 1 FROM item WHERE id IN (1" + ", 2" * 300_000 + ")",
}
SESSION = """SELECT @@sql_mode, @@time_zone, @@collation_connection, name,
    @@foreign_key_checks, @@innodb_strict_mode, @@default_storage_engine FROM item"""


@pytest.fixture
def gate(mariadb, relay):
    run(direct(mariadb, autocommit=True), SCHEMA)
    return relay(Court(document(RULES)), "mysql", mariadb)


@pytest.mark.parametrize("sql", STATEMENTS.values(), ids=STATEMENTS)
def test_a_statement_does_what_it_does_without_the_gate(gate, mariadb, sql):
    def outcome(port):
        cursor = direct(port, database="shop")
        with cursor.connection:
            return run(cursor, sql), run(cursor, SESSION)

    assert outcome(gate.port) == outcome(mariadb)
    assert gate.denials == []


def test_laravel_prepares_its_settings(gate):
    login = {"host": "127.0.0.1", "user": "root", "database": "shop"}
    with mysql.connector.connect(**login, port=gate.port, ssl_disabled=True) as link:
        cursor = link.cursor(prepared=True)
        cursor.execute("set names 'utf8mb4' collate 'utf8mb4_unicode_ci'")
        cursor.execute("set session sql_mode='ONLY_FULL_GROUP_BY,NO_ZERO_DATE'")
        cursor.execute("select @@sql_mode, id from item")
        assert cursor.fetchall() == [("ONLY_FULL_GROUP_BY,NO_ZERO_DATE", 1)]
    assert gate.denials == []


def test_a_client_may_kill_its_own_query_and_no_other(gate, mariadb):
    slow, killer = (direct(gate.port, database="shop") for _ in range(2))
    stranger, own = direct(mariadb), slow.connection.thread_id()
    running = f"SELECT 1 FROM information_schema.processlist WHERE id = {own} AND info"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        query = pool.submit(run, slow, "SELECT * FROM item WHERE SLEEP(60)")
        assert holds(lambda: run(stranger, f"{running} IS NOT NULL"))
        run(killer, f"KILL QUERY {own}")
        assert "interrupted" in str(query.exception(30))
    assert gate.denials == []
    with pytest.raises(pymysql.OperationalError):
        run(killer, f"KILL {stranger.connection.thread_id()}")
    assert "KILL" in gate.denials[0].upper()
    assert run(stranger, "SELECT 1") == [(1,)]
