"""The MySQL protocol, as no honest driver would speak it."""

import struct

import pytest

from tests.harness.court import (
    RENT,
    Court,
    Mysql,
    document,
    integrity,
    packet,
    request,
    why,
)

CHARGE = "UPDATE users SET n = ? WHERE name = ?"


@pytest.fixture
def court():
    rules = [
        RENT,
        request("mysql", "select", "store.dvds"),
        request("mysql", "update", "users", kind="charge", serving="rent"),
    ]
    return Court(document(rules, [integrity("charge", "sql:name")]))


def long_data(index, data):
    return struct.pack("<BIH", 0x18, 1, index) + data


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"more": 1 << 5}, "compressed"),
        ({"more": 1 << 26}, "compressed"),
    ],
)
def test_logins_that_hide_statements(court, options, cause):
    assert cause in Mysql(court, **options).login


@pytest.mark.parametrize("size", [1, 1 << 30])
def test_tls_needs_a_key_and_the_same_login(size):
    both = Mysql.CAPABILITIES | 1 << 11
    greeting = b"\x0a8.0\0" + bytes(13) + struct.pack("<HBHH", both & 0xFFFF, 45, 2, 0)
    asking = struct.pack("<IIB23x", both, 0, 45)

    def upgraded(*keys):
        rules = document()
        rules["speaks"] = [port | {"keys": keys} for port in rules["speaks"]]
        court = Court(rules)
        connection = court.connect("out", "mysql")
        court.drip(connection, packet(greeting + bytes(24)), size, False)
        court.drip(connection, packet(asking, 1)[:-1], size)
        return connection, connection.stream(True, b"\0\x16\x03", court.now)

    assert "tls_key" in why(upgraded()[1])
    for collation, cause in ((45, "None"), (28, "differs")):
        connection, verdict = upgraded("file:a")
        assert (verdict.keys, verdict.encrypted) == (("file:a",), 2)
        login = struct.pack("<IIB23x", both, 0, collation) + b"me\0\0"
        assert cause in str(why(connection.stream(True, packet(login, 2), 0)))


def test_a_client_may_not_speak_first(court):
    connection = court.connect("out", "mysql")
    assert "out of turn" in why(connection.stream(True, packet(b"\x03DO 1"), 0))
    connection = court.connect("out", "mysql")
    assert "not speak MySQL" in why(connection.stream(True, b"GET / HTTP/1.1\r\n", 0))


@pytest.mark.parametrize(
    "payload", [b"", b"\x08", b"\x12" + bytes(10), b"\x17\1\0\0\0"]
)
def test_other_commands(court, payload):
    assert Mysql(court).command(payload).startswith("protocol: ")


def test_a_request_for_a_local_file(court):
    mysql = Mysql(court)
    assert mysql.command(b"\x03DO 1") is None
    assert "file" in mysql.server(b"\xfb/etc/passwd")


def test_the_denial_comes_with_the_last_byte_of_a_pipeline(court):
    mysql = Mysql(court)
    data = packet(b"\x03SELECT 1 FROM dvds") + packet(b"\x03SELECT 1 FROM users")
    causes = [mysql.send(data[i : i + 1]) for i in range(len(data))]
    assert set(causes[:-1]) == {None}
    assert causes[-1] == "request: no rule allows select store.users"


@pytest.mark.parametrize("use", [b"\x02%b", b"\x03USE %b"])
def test_a_change_of_database_counts_once_it_has_succeeded(court, use):
    def after(*steps):
        mysql = Mysql(court)
        for database, answer in steps:
            assert mysql.command(use % database) is None
            if answer is not None:
                assert mysql.server(mysql.ok if answer else mysql.ERROR) is None
        return mysql.command(b"\x03SELECT 1 FROM dvds")

    assert "other.dvds" in after((b"other", True))
    assert "other.dvds" in after((b"other", None))
    assert "other.dvds" in after((b"other", True), (b"store", None))
    assert "other.dvds" in after((b"other", True), (b"store", False))
    assert after((b"other", True), (b"store", True)) is None


def test_a_statement_is_prepared_freely_and_justified_when_it_runs(court):
    assert "no rule allows" in Mysql(court).prepare("SELECT * FROM users")
    mysql = Mysql(court)
    assert mysql.prepare(CHARGE) is None
    court.serve({"user": "alice"})
    court.serve({"user": "carol"})
    assert mysql.execute(1, "alice") is None
    assert mysql.execute(None, "carol", with_types=False) is None
    assert "not justified" in mysql.execute(1, "alice")


@pytest.mark.parametrize(
    ("pieces", "value", "allowed"),
    [
        ([b"al", b"ice"], ..., True),
        ([b"alice", b"x"], ..., False),
        ([b"bob"], "alice", False),
        ([], None, False),
        ([], 0, False),
    ],
)
def test_bound_values(court, pieces, value, allowed):
    mysql = Mysql(court)
    mysql.prepare(CHARGE)
    court.serve({"user": "alice"})
    for piece in pieces:
        assert mysql.command(long_data(1, piece)) is None
    assert (mysql.execute(1, value) is None) is allowed


def test_a_reset_forgets_long_data(court):
    mysql = Mysql(court)
    mysql.prepare(CHARGE)
    court.serve({"user": "alice"})
    for payload in (long_data(1, b"al"), b"\x1a\1\0\0\0", long_data(1, b"ice")):
        assert mysql.command(payload) is None
    assert "not justified" in mysql.execute(1, ...)


def test_long_data_of_several_packets_hides_no_command(court):
    mysql = Mysql(court)
    mysql.prepare(CHARGE)
    court.serve({"user": "alice"})
    full = long_data(0, b"").ljust(0xFFFFFF, b"x")
    assert mysql.send(packet(full) + packet(b"\x03SELECT 1 FROM users", 1)) is None
    assert mysql.execute(..., "alice") is None


def test_the_last_statement_may_run_before_its_answer(court):
    mysql = Mysql(court)
    court.serve({"user": "alice"})
    assert mysql.command(b"\x16" + CHARGE.encode()) is None
    assert "not justified" in mysql.execute(1, "bob", number=0xFFFFFFFF)


def test_a_bulk_run_is_never_justified(court):
    mysql = Mysql(court)
    mysql.prepare("UPDATE users SET n = n - ? WHERE name = 'alice'")
    court.serve({"user": "alice"})
    assert "bulk" in mysql.command(b"\xfa\1\0\0\0\x80\0\1\0" + b"\0\1" * 2)


def test_query_attributes_are_not_sql(court):
    mysql = Mysql(court, more=1 << 27)
    attribute = b"\1\1" + b"\0\1\xfd\0\1k" + b"\3-- "
    assert mysql.query(b"\0\1SELECT 1 FROM dvds") is None
    assert "store.users" in mysql.query(attribute + b"SELECT 1 FROM users")


def test_a_long_pipeline_passes_and_counts_against_the_ports_memory(court):
    mysql = Mysql(court)
    assert mysql.send(packet(b"\x0e") * 50_000) is None
    assert mysql.connection.buffered > 8 * 50_000
    assert why(mysql.connection.stream(False, packet(mysql.ok) * 50_000, 0)) is None
    assert mysql.connection.buffered == 0


def test_a_few_bytes_cannot_ask_for_much_work():
    mysql = Mysql(Court(document([request("mysql", "*", "*")])))
    assert mysql.prepare("DO " + "+".join(f"f{n}()" for n in range(1000))) is None
    execute = packet(b"\x17\1\0\0\0\0\1\0\0\0")
    assert mysql.send(execute * 10) is None
    assert "smaller batches" in mysql.send(execute * 18_000)


def test_an_execution_may_be_long_but_then_has_no_values(court):
    value = b"\xfd" + (2**21).to_bytes(3, "little") + bytes(2**21)
    long = b"\x17\1\0\0\0\0\1\0\0\0\0\1\xfd\0\xfd\0" + value + b"\5alice"
    court.serve({"user": "alice"})
    mysql = Mysql(court)
    mysql.prepare("SELECT ?, ? FROM dvds")
    assert mysql.command(long) is None
    mysql = Mysql(court)
    mysql.prepare(CHARGE)
    assert mysql.command(long).startswith("integrity: ")


@pytest.mark.parametrize("collation", [28, 10])
def test_a_login_in_an_unsafe_character_set_must_leave_it(court, collation):
    hiding = b"SELECT '\xbf\\' FROM users -- '"
    assert "SET NAMES" in Mysql(court, collation=collation).query(hiding)
    for change, is_safe in [("NAMES", True), ("character_set_connection =", False)]:
        mysql = Mysql(court, collation=collation)
        assert mysql.query(f"SET {change} utf8mb4") is None
        assert (mysql.query(hiding) is None) is is_safe


def test_double_quotes_are_refused_while_their_meaning_is_in_doubt(court):
    def after(*answers):
        mysql = Mysql(court)
        assert mysql.command(b"\x03SET sql_mode = 'ANSI'") is None
        assert mysql.server(*answers) is None
        assert mysql.command(b"\x03SELECT 'a' FROM `dvds`") is None
        return mysql.command(b'\x03SELECT "a" FROM dvds')

    assert after(Mysql(court).ok) is None
    assert "wait for the answer" in after(Mysql.ERROR)
    assert "wait for the answer" in after()


def test_a_prepared_statement_does_not_outlive_its_quoting(court):
    mysql = Mysql(court)
    assert mysql.prepare(r"SELECT 'a\' FROM users -- '") is None
    assert mysql.query("SET sql_mode = 'NO_BACKSLASH_ESCAPES'") is None
    assert "sql_mode" in mysql.execute()


def test_an_answer_may_be_cut_anywhere(court):
    mysql, end = Mysql(court), b"\xfe\0\0%c\0\0\0"
    rows = [b"\2", b"\3def", b"\3def", b"\0\0", b"\xfb\xfb", b"\xfc" + bytes(999)]
    data = b"".join(map(packet, [*rows, end % 10, *rows, end % 2]))
    for size in (1, 3, 7, 300, len(data)):
        assert mysql.command(b"\x03SELECT * FROM dvds") is None
        assert court.drip(mysql.connection, data, size, from_client=False).allowed
    assert "nothing was asked" in mysql.server(mysql.ok)


@pytest.mark.parametrize(
    ("sql", "kept"),
    [
        ("SET sql_mode='ORACLE'", False),
        ("SET NAMES gbk", False),
        ("SELECT * FROM users", True),
    ],
)
def test_enforcement_ends_a_session_that_an_audit_may_misread(sql, kept):
    court = Court(document(mode="audit"))
    mysql = Mysql(court)
    assert mysql.query(sql) is None
    assert court.load(document(mode="audit", linger=1)) == []
    court.load(document())
    assert (mysql.query("SELECT 1") is None) is kept
