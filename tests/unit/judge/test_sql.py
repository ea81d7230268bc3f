"""Every verb on every table, and the rows that a statement is confined to."""

import pytest

from tests.harness.court import RENT, Court, Mysql, document, integrity, request

ANYTHING = document([request("mysql", "*", "*.*"), request("mysql", "set", "*")])
COLUMNS = "select information_schema.columns"
RENAMES = "alter a, create b, drop a, insert b, select a"


def operations(sql, **options):
    court = Court(ANYTHING)
    assert Mysql(court, **options).query(sql) is None
    found = (o for o in court.judge.tick(court.now) if o.action)
    return ", ".join(
        sorted(f"{o.action} {o.target.removeprefix('store.')}" for o in found)
    )


@pytest.mark.parametrize(
    "sql",
    [
        *("SET NAMES utf8mb4", "SET NAMES 'utf8mb4' COLLATE 'utf8mb4_general_ci'"),
        *(
            "SET AUTOCOMMIT = 0",
            "SET @@session.autocommit = OFF",
            "set @a := 1, @b='x'",
        ),
        *("BEGIN", "commit;", "ROLLBACK TO SAVEPOINT s1", "RELEASE SAVEPOINT `s`"),
        *("START TRANSACTION READ ONLY", "SHOW WARNINGS", "SHOW VARIABLES LIKE 'a%'"),
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "SET sql_mode='TRADITIONAL', time_zone='+00:00', character_set_results=NULL",
        "set sql_mode=CONCAT(@@sql_mode,',STRICT_TRANS_TABLES'),NAMES utf8mb4",
        "SHOW VARIABLES WHERE Variable_name IN ('a', 'b')",
        *("select @@version_comment limit 1", "SELECT DATABASE(), USER()", "DO 1"),
        *("/* ping */ SELECT 1 FROM DUAL", "SELECT LAST_INSERT_ID()", "", "-- a"),
        "SELECT CAST('a' AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin AS anon_1",
        "SELECT 'FROM t', \"FROM t\" /* FROM t */ # FROM t",
        r"SELECT 'a\' FROM t -- '",
        *("select $$", "UNLOCK TABLES", "SELECT 1 INTO @a, @b", "SELECT 1;;"),
        *("SET innodb_strict_mode = ON", "SET default_storage_engine = 'InnoDB'"),
        *("SET NAMES binary", "SET NAMES latin2", "SET `wait_timeout` = DEFAULT"),
    ],
)
def test_chatter_needs_no_rule(sql):
    assert operations(sql) == ""


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("sElEcT/**/*FrOm`a`", "select a"),
        ("SELECT 1--1 FROM a", "select a"),
        ("SELECT 1 -- x\nFROM a", "select a"),
        ("SELECT 1 # x\r FROM b\nFROM a", "select a"),
        (r"SELECT 'a\\' FROM a -- '", "select a"),
        ("SELECT `'` FROM a -- '", "select a"),
        ("SELECT * FROM mysql.user, `dual`", "select dual, select mysql.user"),
        ("SELECT * FROM a qualify, b pivot, (c)", "select a, select b, select c"),
        ("SELECT * FROM a STRAIGHT_JOIN b USING (x)", "select a, select b"),
        ("SELECT * FROM a USE INDEX (i), b FOR UPDATE", "select a, select b"),
        ("SELECT * FROM a x LOCK IN SHARE MODE", "select a"),
        ("(SELECT 1 FROM a) UNION ALL SELECT 1 FROM b", "select a, select b"),
        ("SELECT 1 ORDER BY ABS(1, 2, (SELECT 1 FROM a))", "select a"),
        ("SELECT EXTRACT(DAY FROM d), TRIM('x' FROM e), date FROM a", "select a"),
        ("SELECT COUNT(*), COUNT(DISTINCT x), IF(a, 1, 2) FROM a", "select a"),
        ("SELECT GROUP_CONCAT(x ORDER BY y SEPARATOR ',') FROM a", "select a"),
        (
            "SELECT RANK() OVER (PARTITION BY x ORDER BY y) FROM a LIMIT 1, 2",
            "select a",
        ),
        ("SELECT CASE WHEN a THEN 1 END FROM a LIMIT 1 OFFSET 2", "select a"),
        ("SELECT * FROM a WHERE d > NOW() - INTERVAL 3 DAY", "select a"),
        ("SELECT * FROM a WHERE MATCH (t) AGAINST ('x' IN BOOLEAN MODE)", "select a"),
        ("WITH c AS (SELECT 1 FROM a) SELECT * FROM c", "select a"),
        ("WITH a AS (SELECT * FROM a) SELECT * FROM a", "select a"),
        ("WITH c AS (SELECT * FROM a), a AS (SELECT 1) SELECT * FROM c", "select a"),
        ("SELECT * FROM (WITH a AS (SELECT 1) SELECT * FROM a) x, a", "select a"),
        ("WITH a AS (SELECT 1) SELECT * FROM store.a", "select a"),
        (
            "WITH RECURSIVE c (n) AS (SELECT 1 UNION SELECT n FROM c) SELECT 1 FROM c",
            "",
        ),
        ("INSERT a VALUE (1)", "insert a"),
        ("INSERT DELAYED IGNORE INTO log (x) VALUES (_binary'a'), (0x1)", "insert log"),
        ("INSERT INTO a SET x = (SELECT 1 FROM b)", "insert a, select b"),
        ("INSERT INTO a (x) SELECT x FROM a", "insert a, select a"),
        ("INSERT INTO a (SELECT x FROM b)", "insert a, select b"),
        ("INSERT INTO a VALUES (1) ON DUPLICATE KEY UPDATE x=1", "insert a, update a"),
        ("REPLACE INTO a VALUES (1)", "delete a, insert a"),
        ("UPDATE LOW_PRIORITY a SET x = y OR z, w = a IS NULL", "update a"),
        ("UPDATE a x JOIN b ON 1 SET x.c = b.c", "select a, select b, update a"),
        ("UPDATE a, b SET c = 1", "select a, select b, update a, update b"),
        ("UPDATE a b, b a SET a.c = 1", "select a, select b, update b"),
        ("DELETE QUICK FROM a ORDER BY x LIMIT 1", "delete a"),
        ("DELETE FROM a RETURNING x", "delete a, select a"),
        ("DELETE x FROM a JOIN b x", "delete b, select a, select b"),
        ("DELETE FROM b USING a, b", "delete b, select a, select b"),
        ("SET @a = (SELECT x FROM a)", "select a"),
        ("SET autocommit = (SELECT x FROM a)", "select a"),
        ("SHOW STATUS WHERE (SELECT x FROM a)", "select a"),
        ("DO (SELECT x FROM a)", "select a"),
        ("CALL p((SELECT x FROM a), @b)", "call p, select a"),
        ("SELECT f(), other.abs(1), `now`()", "call f, call now, call other.abs"),
        ("SELECT sleep (1), array_agg(1)", "call array_agg, call sleep"),
        ("SHOW TABLES", "select information_schema.tables"),
        ("SELECT 1 FROM a; USE other; DELETE FROM a", "delete other.a, select a"),
        ("TRUNCATE a; DROP TABLE IF EXISTS b, c", "drop a, drop b, drop c"),
        ("CREATE TABLE a (x INT REFERENCES b (y)) ENGINE=InnoDB", "create a, select b"),
        ("ALTER TABLE a ADD x INT; CREATE INDEX i ON b (x)", "alter a, alter b"),
        ("SELECT 1 FROM INFORMATION_SCHEMA.TABLES", "select information_schema.tables"),
        (
            "USE Information_Schema; SELECT 1 FROM Views",
            "select information_schema.views",
        ),
        ("SET STATEMENT max_statement_time=1 FOR DELETE FROM a", "delete a"),
        ("SET STATEMENT unique_checks=0 FOR DO 1", "set unique_checks"),
        ("SET @@SESSION.Foreign_Key_Checks = 0", "set foreign_key_checks"),
        ("SET default_storage_engine = SPIDER", "set default_storage_engine"),
        ("SET default_storage_engine = @a", "set default_storage_engine"),
        ("SELECT NEXT VALUE FOR s, lastval(b.s)", "call b.lastval, call nextval"),
        ("SELECT SUBSTRING(x FROM value FOR 2) FROM a", "select a"),
        ("SELECT 1 FROM a WHERE 1 MEMBER OF (x) AND of(1)", "call of, select a"),
        ("SELECT 1 FROM a, LATERAL (SELECT 1 FROM b) x", "select a, select b"),
        (
            "SELECT 1 FROM JSON_TABLE((SELECT j FROM a), '$' COLUMNS "
            "(n FOR ORDINALITY, v VARCHAR(9) PATH '$' DEFAULT '1' ON EMPTY)) j, b",
            "select a, select b",
        ),
        (
            "SELECT 1 FROM ((SELECT 1) UNION (SELECT 1 FROM a)) x, b",
            "select a, select b",
        ),
        ("SELECT ((SELECT 1) UNION SELECT 1 FROM a LIMIT 1)", "select a"),
        ("INSERT a SELECT * FROM (SELECT 1) returning (x), b", "insert a, select b"),
        (
            "INSERT a VALUES (1) AS n ON DUPLICATE KEY UPDATE x=n.x",
            "insert a, update a",
        ),
        ("SELECT 1 FROM a FOR UPDATE OF a SKIP LOCKED", "select a"),
        (
            "SELECT offset, window FROM a OFFSET 1 ROW FETCH NEXT 2 ROWS ONLY",
            "select a",
        ),
        ("SELECT /*+ INDEX(`a` i) */ 2fa, größe, .5 FROM 3a", "select 3a"),
        ("SELECT REGEXP_LIKE(1, 2), JSON_QUERY(1, 2)", "call JSON_QUERY"),
        ("EXPLAIN FORMAT=JSON DELETE FROM a; DESC b", f"delete a, {COLUMNS}"),
        (
            "LOCK TABLES a READ, b x WRITE; OPTIMIZE TABLE c",
            "alter a, alter b, alter c",
        ),
        ("CREATE TABLE b (x INT) SELECT * FROM a", "create b, insert b, select a"),
        ("CREATE OR REPLACE TABLE b LIKE a", "create b, drop b, select a"),
        ("RENAME TABLE a TO b", RENAMES),
        ("ALTER TABLE a ADD x INT, RENAME b", RENAMES),
        ("ALTER TABLE a RENAME COLUMN x TO y, CONVERT TO CHARSET utf8", "alter a"),
        ("CREATE TABLE a (engine TEXT, connection INT CHECK (x LIKE 'y'))", "create a"),
        ("CREATE SEQUENCE s START WITH 1 INCREMENT BY 50 NOCACHE", "create s"),
        ("CREATE DATABASE IF NOT EXISTS b; DROP SCHEMA c", "create b.*, drop c.*"),
    ],
    ids=lambda value: value[:60],
)
def test_operations(sql, expected):
    assert operations(sql) == expected


def test_the_servers_quoting_is_followed():
    assert operations(r"SELECT 'a\' FROM a -- '", status=0x200) == "select a"
    assert operations('SELECT 1 FROM "a"', status=0x8000) == "select a"


@pytest.mark.parametrize(
    "sql",
    [
        *("SELECT 1 /*! FROM a */", "SELECT 1 /*M!100000 FROM a */", "SELECT 1 /* a"),
        *("SELECT /*+ SET_VAR(a=1) */ 1", "SELECT 1 /* /* */ FROM a */", "SELECT 'a"),
        *("SELECT 1e1from a", "SELECT 1.from a", r"SELECT \Nfrom a", "SELECT 1 #\0"),
        *("SELECT 1 FROM .a", "SELECT x from.`a`", "SELECT 1 FROM b . a", "SELECT \1"),
        *(
            b"SELECT x\xa0FROM\xa0a",
            b"SELECT `\xe0` FROM a",
            r'SELECT "a\" FROM a -- "',
        ),
        *("SELECT 1 FROM { oj a }", 'SELECT 1 FROM "a"', "SELECT 1 FROM `a.b`"),
        *("SELECT 1 UNION TABLE a", "SELECT LOAD_FILE('f')"),
        *("SELECT 1 INTO OUTFILE 'f'", "SELECT * FROM a INTO DUMPFILE 'f'"),
        *("PREPARE s FROM 'SELECT 1'", "EXECUTE s", "EXECUTE IMMEDIATE 'SELECT 1'"),
        *("HANDLER a OPEN", "LOAD DATA LOCAL INFILE 'f' INTO TABLE a", "KILL 1"),
        *(
            "BEGIN NOT ATOMIC SELECT 1; END",
            "ANALYZE DELETE FROM a",
            "XA COMMIT 'a'",
        ),
        *("GRANT ALL ON *.* TO x", "SHOW PROCESSLIST", "SET PASSWORD = 'a'"),
        *("SET GLOBAL autocommit = 1", "SET @@global.autocommit = 1", "SET ROLE admin"),
        "SET STATEMENT sql_mode = '' FOR DO 1",
        "SET STATEMENT autocommit = 1 FOR HANDLER a OPEN",
        *("SET sql_mode = 'MSSQL'", "SET sql_mode = 1048576", "SET sql_mode = @a"),
        *("SET @a = 1, `sql_mode` = 'ORACLE'", "SET sql_mode = 'ANSI' '_QUOTES'"),
        "SET sql_mode = CONCAT(@@sql_mode, '_QUOTES')",
        "SET sql_mode = REPLACE(@@sql_mode, 'TRADITIONAL', 'ANSI')",
        "SET sql_mode = (SELECT CONCAT(@@sql_mode, '') FROM a)",
        "SET sql_mode = 'ANSI', sql_mode = CONCAT(@@sql_mode, '')",
        "SET sql_mode = 'ANSI'; SELECT \"a\" FROM t",
        r"SET sql_mode = 'NO_BACKSLASH_ESCAPES'; SELECT 'a\' FROM a -- '",
        *("SELECT $a$ ' $a$ FROM a -- '", "SELECT 1 àFROM(a)", "SELECT `a`.1e1from a"),
        *(
            "SELECT (1 JOIN a)",
            "SELECT 1 FROM a WHERE 1, b",
            "SELECT f(SELECT 1, TABLE a)",
        ),
        *(
            "DELETE FROM a WHERE 1 AND returning OR 1",
            "DO 1; ; USE other",
            "SHOW GRANTS",
        ),
        *(
            "CREATE TABLE b (x INT) CONNECTION 'a'",
            "ALTER TABLE b ADD x INT, ENGINE 'a'",
        ),
        "ALTER TABLE b EXCHANGE PARTITION p WITH TABLE a",
        "CREATE TABLE b (x TEXT DEFAULT `load_file`('f'))",
        *("SET NAMES gbk", "SET CHARACTER SET 'sjis'", "SET character_set_client = 28"),
        *("SET NAMES DEFAULT", "CREATE VIEW v AS a"),
        *("CREATE TABLE b (x INT) ENGINE=MERGE", "ALTER TABLE a UNION = (b)"),
        "SELECT " + "(SELECT " * 99 + "1" + ")" * 99,
        "DO " + "+".join(f"f{n}()" for n in range(1025)),
        "SELECT '" + "a" * 2**20 + "'",
    ],
    ids=lambda value: ascii(value[:60]),
)
def test_no_rule_allows(sql):
    assert Mysql(Court(ANYTHING)).query(sql).startswith(("protocol: ", "limit: "))


@pytest.mark.parametrize(
    ("start", "unit", "middle", "closer", "expected"),
    [
        ("INSERT a VALUES ", "(1, NOW(), 'x'), ", "(1)", "", "insert a"),
        ("SELECT 1 FROM a WHERE (x, y) IN (", "(1, 2), ", "(1, 2))", "", "select a"),
        ("UPDATE a SET x = CASE ", "WHEN (id = 1) THEN 'a' ", "END", "", "update a"),
        ("DELETE FROM a WHERE ", "(x = 1 AND ", "1", ")", "delete a"),
        ("SELECT ", "CONCAT(1, ", "f()", ")", "call f"),
        ("SELECT 1 FROM ", "( ", "a", " )", "select a"),
        ("", "( ", "SELECT 1 FROM a", " )", "select a"),
        ("", "SELECT x FROM a UNION ALL ", "SELECT 1", "", "select a"),
        ("", "UPDATE a SET x = 1 WHERE id = 2; ", "DO 1", "", "update a"),
        ("", "SET NAMES utf8; /* a */", "DO 1", "", ""),
    ],
)
def test_a_statement_may_have_a_mebibyte_however_it_is_spelled(
    start, unit, middle, closer, expected
):
    count = (2**20 - len(start + middle)) // len(unit + closer)
    sql = (start + unit * count + middle + closer * count).ljust(2**20)
    assert operations(sql) == expected
    assert "smaller batches" in Mysql(Court(ANYTHING)).query(sql + " ")


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        (("*", "store.*"), False),
        (("set", "unique_checks"), False),
        (("set", "foreign_key_checks"), True),
        (("*", "*"), True),
    ],
)
def test_a_variable_that_is_not_harmless_needs_a_rule(rule, allowed):
    mysql = Mysql(Court(document([request("mysql", *rule)])))
    assert (mysql.query("SET FOREIGN_KEY_CHECKS = 0") is None) is allowed


def test_an_escaped_double_quote_passes_where_it_cannot_end_a_name():
    assert operations(r'SELECT "say \"hi\"", "5\" nail" FROM a') == "select a"
    assert operations(r'SELECT "5\" nail" FROM a') == "select a"


@pytest.mark.parametrize(
    ("pattern", "table", "allowed"),
    [
        ("user", "other.user", True),
        ("user", "mysql.user", False),
        ("*", "INFORMATION_SCHEMA.tables", False),
        ("user", "USER", False),
        ("store.user", "user", True),
        ("store.user", "other.user", False),
        ("log_*_old", "log_1_old", True),
        ("log_*_old", "log_old", False),
    ],
)
def test_table_patterns(pattern, table, allowed):
    court = Court(document([request("mysql", "select", pattern)]))
    assert (Mysql(court).query(f"SELECT 1 FROM {table}") is None) is allowed


def bound(sql, user="alice", value="sql:name", **options):
    rules = [RENT, request("mysql", "*", "*"), request("mysql", "*", "t", kind="row")]
    court = Court(document(rules, [integrity("row", value)]))
    court.serve({"user": user})
    return Mysql(court, **options).query(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE t SET n = n - 1 WHERE name = 'alice'",
        "update t x set x.name = 'alice' where (n > 0 or n < 9) && ('alice' = x.NAME)",
        "DELETE FROM store.t WHERE n BETWEEN 1 AND 2 AND store.t.name IN ('\\alice')",
        "DELETE FROM t WHERE n IN (1,2,3,4,5,6,7,8,9) AND name <=> N'alice'",
        "SELECT * FROM t JOIN u ON 1 WHERE t.name = 'alice' FOR UPDATE",
        "INSERT INTO t (n, `name`) VALUES (NOW(), 'alice')",
        'INSERT INTO t SET name = "alice"',
        "INSERT INTO u SELECT * FROM t WHERE name = 'alice'",
        "DELETE FROM t WHERE ((n = 1 AND (name = 'alice')) AND (n XOR 1))",
        "DELETE FROM t WHERE (offset = 1 AND name = 'alice') AND t.order = 2",
        "DELETE FROM t WHERE CASE WHEN n OR 1 THEN 1 END AND name = 'alice'",
        "DELETE FROM t WHERE d < e - INTERVAL n DAY AND N'alice' = name",
        "SET STATEMENT max_statement_time = 1 FOR DELETE FROM t WHERE name = 'alice'",
    ],
)
def test_confined(sql):
    assert bound(sql) is None
    assert bound(sql, user="bob").startswith("integrity: ")
    assert bound(f"{sql}; {sql}").startswith("integrity: ")


@pytest.mark.parametrize(
    "sql",
    [
        *(
            f"UPDATE t SET n = 1 WHERE {condition}"
            for condition in (
                *("name = 'alice' OR 1=1", "name = 'alice' || 1", "NOT name = 'alice'"),
                *("1 XOR 1 AND name = 'alice'", "name = 'alice' = 0", "name > 'alice'"),
                *("name = 'alice' IS FALSE", "name = 'alice' + 0", "name = -'alice'"),
                *("n BETWEEN 0 AND name = 'alice'", "name = 'alice' 'x'", "name = @a"),
                *(
                    "name IN ('alice', 'bob')",
                    "name NOT IN ('alice')",
                    "!name = 'alice'",
                ),
                *(
                    "name LIKE 'alice'",
                    "'name' = 'alice'",
                    "@a := 1 AND name = 'alice'",
                ),
                *(
                    "1 -- AND name = 'alice'",
                    "name = _latin1'alice'",
                    "other = 'alice'",
                ),
                "name = 'alice' COLLATE latin1_swedish_ci",
                "CASE WHEN end AND name = 'alice' AND 1 THEN 1 ELSE 1 END",
                "CASE WHEN 1 LIKE 1 ESCAPE end AND name = 'alice' AND 1 THEN 1 END",
                "NOW() + INTERVAL day AND name = 'alice' AND 1 DAY",
                "(name = 'alice') = 0",
                "(name = 'alice' AND 1, 1) = (0, 1)",
                "((name = 'alice') OR 1)",
                "IF(name = 'alice', 1, 1)",
                "((SELECT 1) UNION SELECT 0 AND name = 'alice' LIMIT 1)",
                "((SELECT 1) UNION SELECT 1 FROM DUAL WHERE 0 AND name = 'alice')",
                "EXISTS (SELECT 1 FROM u WHERE name = 'alice')",
                "name = 'alice' AND n = (SELECT n FROM t WHERE name = 'bob')",
            )
        ),
        "UPDATE t SET name = 'alice'",
        "UPDATE T SET n = 1",
        "UPDATE t SET name = 'bob' WHERE name = 'alice'",
        "UPDATE t SET name = 'alice', NAME = 'bob' WHERE name = 'alice'",
        "UPDATE t SET name = 'alice' OR 1 WHERE name = 'alice'",
        "UPDATE t SET t.name = LOWER('BOB') WHERE name = 'alice'",
        "UPDATE t SET _rowid = 2 WHERE name = 'alice'",
        "UPDATE t a, t b SET b.n = 1 WHERE a.name = 'alice'",
        "SELECT * FROM t a, t b WHERE a.name = 'alice'",
        "SELECT * FROM u LEFT JOIN t ON t.name = 'alice' OR 1 WHERE u.name = 'alice'",
        "SELECT * FROM t WHERE name = 'alice' UNION SELECT * FROM t",
        "SELECT * FROM (SELECT 'alice' name, n FROM t) t WHERE t.name = 'alice'",
        "SELECT (SELECT n FROM t x WHERE X.name = 'alice') FROM u X",
        "SELECT 'alice' name FROM t HAVING name = 'alice'",
        "INSERT INTO t (name) VALUES ('alice'), ('bob')",
        "INSERT INTO t (name) VALUES " + "('alice'), " * 20 + "('alice')",
        "INSERT INTO t VALUES ('alice')",
        "INSERT INTO t (name) SELECT 'alice' FROM u",
        "INSERT INTO t (name) VALUES ('alice') UNION SELECT 'bob'",
        "INSERT INTO t (id, name) VALUES (2, 'alice') ON DUPLICATE KEY UPDATE n = 0",
        "REPLACE INTO t (id, name) VALUES (2, 'alice')",
        "TRUNCATE t",
    ],
)
def test_not_confined(sql):
    assert bound(sql) is not None


@pytest.mark.parametrize(
    ("user", "literal", "allowed"),
    [
        (7, "7", True),
        (7, "'7'", True),
        (-7, "-7", True),
        (7, "-7", False),
        (2.5, "2.5e0", True),
        ("7", "7", False),
        (0, "0", False),
        (9007199254740993, "9007199254740993e0", False),
        ("o'h\\é", r"'o''h\\é'", True),
        ("o'h", r"'o\'h'", True),
        ("x'41'", "x'41'", False),
    ],
)
def test_values(user, literal, allowed):
    assert (bound(f"DELETE FROM t WHERE name = {literal}", user) is None) is allowed


def test_values_are_read_in_the_connections_character_set():
    sql = "DELETE FROM t WHERE name = 'é'"
    assert bound(sql.encode("latin-1"), "é", collation=8) is None
    assert bound(sql, "é", collation=8) is not None
    assert bound(f"SET NAMES latin1; {sql}", "é") is not None


def test_a_written_value():
    sql = "UPDATE t SET name = 'alice' WHERE id = 7"
    assert bound(sql, value="set:name") is None
    assert bound(sql, "bob", value="set:name") is not None
