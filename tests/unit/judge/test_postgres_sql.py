"""What PostgreSQL's statements need, and which values they have."""

import pytest

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.postgres.settings import Settings
from flowtap.monitor.gate.protocols.postgres.statement import Run, Statement
from flowtap.monitor.gate.protocols.sql.plans import Plans
from tests.harness.court import RENT, Court, document, integrity, request
from tests.harness.postgres import Postgres


def needs(sql):
    settings = Settings()
    settings.hear("standard_conforming_strings", "on")
    run = Run(Statement(sql.encode(), settings, Plans()), settings, b"")
    found = (f"{each.action} {each.target}" for each in run.operations(True))
    return ", ".join(sorted({each.replace(" public.", " ") for each in found}))


NEEDS = {
    "; BEGIN ISOLATION LEVEL SERIALIZABLE;; SAVEPOINT a; SHOW timezone; END": "",
    "SELECT 1, now(), pg_catalog.version(), 'a'::varchar(3), ARRAY[1][1:2]": "",
    'SELECT * FROM T, "U", s . v FULL JOIN ONLY w ON true': (
        "select U, select s.v, select t, select w"
    ),
    "SELECT key, index, update FROM dual": "select dual",
    "SELECT * FROM pg_authid": "select pg_catalog.pg_authid",
    "SELECT a IS NOT DISTINCT FROM b, extract(day FROM c) FROM t": "select t",
    "SELECT a.is distinct FROM secret a": "select secret",
    "SELECT 1 AS from FROM secret": "select secret",
    "SELECT FROM secret": "select secret",
    "SELECT $a$ FROM t $b$ $a$, E'\\' FROM t', '\\' FROM u --\r, v": (
        "select u, select v"
    ),
    "SELECT a$b$ FROM t, u$b$": "select t, select u$b$",
    "SELECT 1 #2 FROM t WHERE a ?| b AND c ->> 'd' =-1 /* FROM u */": "select t",
    "SELECT DISTINCT ON (a) a FROM t ORDER BY a DESC NULLS LAST OFFSET 1 LIMIT ALL": (
        "select t"
    ),
    "SELECT count(*) FILTER (WHERE a IN (SELECT b FROM u)) OVER (ORDER BY a) FROM t": (
        "select t, select u"
    ),
    "SELECT * FROM t FOR NO KEY UPDATE OF t SKIP LOCKED": "select t",
    "WITH a AS MATERIALIZED (DELETE FROM t RETURNING *) SELECT * FROM a": (
        "delete t, select t"
    ),
    "WITH t AS (SELECT 1) UPDATE t SET a = 1": "update t",
    "WITH t AS (SELECT * FROM t) SELECT * FROM t": "select t",
    "INSERT INTO t AS x (a) VALUES (1), (2) ON CONFLICT DO NOTHING RETURNING a": (
        "insert t"
    ),
    "INSERT INTO t SELECT * FROM u ON CONFLICT (a) DO UPDATE SET a = excluded.a": (
        "insert t, select u, update t"
    ),
    "UPDATE t x SET (a, b) = (1, 2), c[1] = 3 FROM u WHERE x.a = u.a": (
        "select u, update t"
    ),
    "DELETE FROM t USING u, LATERAL f(u.a) WHERE true": "call f, delete t, select u",
    "SELECT e.key, g.n FROM jsonb_each('{}') e, unnest(a) WITH ORDINALITY g(v, n)": "",
    "SELECT pg_sleep(1), nextval('s'), shop.lower(a)": (
        "call nextval, call pg_catalog.pg_sleep, call shop.lower"
    ),
    "SELECT ('f'::text).pg_read_file": "call pg_catalog.pg_read_file",
    "SELECT $1.pg_read_file": "call pg_catalog.pg_read_file",
    "SELECT g.pg_read_file FROM lower('f') g": "call pg_catalog.pg_read_file",
    "SELECT \"pg_read_file\" /**/ ('f')": "call pg_catalog.pg_read_file",
    "SELECT pg_sleep.pg_sleep FROM jsonb_array_elements(a) pg_sleep": (
        "call pg_catalog.pg_sleep"
    ),
    "SELECT * FROM t FETCH FIRST ($1) ROWS ONLY": "select t",
    "CALL reverse(1)": "call reverse",
    "TRUNCATE t RESTART IDENTITY CASCADE": "drop *.*, drop t",
    "SET SESSION AUTHORIZATION DEFAULT; RESET ROLE": "",
    "SELECT pg_advisory_unlock_all()": "",
    "CALL tidy(1); NOTIFY jobs": "call pg_catalog.pg_notify, call tidy",
    "DECLARE c NO SCROLL CURSOR WITH HOLD FOR SELECT * FROM t; FETCH 9 FROM c": (
        "select t"
    ),
    "EXPLAIN (ANALYZE, FORMAT JSON) DELETE FROM t": "delete t",
    "COPY t (a) FROM STDIN (FORMAT csv); COPY (SELECT * FROM u) TO STDOUT": (
        "insert t, select u"
    ),
    "SET TIME ZONE 'UTC'; SELECT set_config('TimeZone', 'UTC', false)": "",
    "SET ROLE a; SET LOCAL app.user_id = 1; SET SESSION AUTHORIZATION a": (
        "set app.user_id, set role, set session_authorization"
    ),
    "SELECT set_config('role', current_user, true)": "set role",
    'SET search_path = a, "B"; SELECT * FROM t': "select B.t, select a.t, select t",
    "CREATE TABLE t (a numeric(9, 2) DEFAULT f() REFERENCES u (a), PRIMARY KEY (a))": (
        "call f, create t, select u"
    ),
    "CREATE TEMP TABLE t AS SELECT * FROM u": "create t, insert t, select u",
    "CREATE UNIQUE INDEX i ON t USING btree (lower(a)) WHERE a > ''": "alter t",
    "ALTER TABLE t ADD c text DEFAULT pg_read_file('f')": (
        "alter t, call pg_catalog.pg_read_file"
    ),
    "ALTER TABLE s.t SET SCHEMA public": (
        "alter s.t, create t, drop s.t, insert t, select s.t"
    ),
    "ALTER TABLE ONLY t ATTACH PARTITION u DEFAULT": (
        "alter t, alter u, create u, drop u, insert u, select u"
    ),
    "DROP TABLE IF EXISTS t, u CASCADE; TRUNCATE v RESTART IDENTITY": (
        "drop t, drop u, drop v"
    ),
    "COMMENT ON COLUMN s.t.a IS 'x'; LOCK TABLE u IN SHARE MODE": "alter s.t, alter u",
}


@pytest.mark.parametrize(("sql", "needed"), NEEDS.items())
def test_what_a_statement_needs(sql, needed):
    assert needs(sql) == needed


@pytest.mark.parametrize(
    "sql",
    [
        "DO $$ BEGIN DELETE FROM t; END $$",
        "PREPARE a AS DELETE FROM t",
        "EXECUTE a",
        "CREATE FUNCTION f() RETURNS int AS 'SELECT 1' LANGUAGE sql",
        "CREATE VIEW v AS SELECT 1",
        "CREATE SCHEMA s CREATE VIEW v AS SELECT * FROM secret",
        "CREATE TABLE t AS TABLE secret",
        "CREATE TABLE t AS EXECUTE a",
        "CREATE TABLE t () INHERITS (secret)",
        "ALTER SYSTEM SET fsync = off",
        "COMMIT PREPARED 'a'",
        "COPY t TO '/tmp/f'",
        "COPY t FROM PROGRAM 'id'",
        "SELECT * INTO copy FROM t",
        "SELECT 1 WHERE 1 IN (TABLE secret)",
        "SELECT query_to_xml('TABLE secret', true, true, '')",
        "SELECT ('TABLE secret'::text).ts_stat",
        "SELECT set_config('search' || '_path', 'a', false)",
        "SELECT set_config('search_path', lower('A'), false)",
        "SELECT btrim.pg_read_file FROM trim('f')",
        "SELECT ts_stat.ts_stat FROM jsonb_array_elements_text(a) ts_stat",
        "CREATE TABLE t (a text DEFAULT set_config('search_path', 'other', false))",
        "SELECT set_config('search_path', '" + " " * 4000 + "a b', false)",
        "SELECT " + "((SELECT 1) UNION SELECT " * 400 + "1" + ")" * 400,
        "SELECT 1from secret",
        "SELECT 1 /* /* */ ' */ FROM secret --'",
        "SELECT E'a'\n'\\' ' FROM secret --'",
        'SELECT * FROM U&"s\\0065cret"',
        "SELECT 'a",
        "SELECT $a$ b",
        "SELECT \x01",
        "SELECT * FROM shop.public.t",
        "SELECT " + "(SELECT " * 100 + "1" + ")" * 100,
        "WITH a AS (" * 2000,
    ],
    ids=lambda sql: sql[:50],
)
def test_no_rule_allows(sql):
    with pytest.raises(Unreadable):
        needs(sql)


def is_justified(sql, *values, selector="sql:name", user="alice", types=()):
    rule = request("postgres", "*", "t", kind="row")
    rules = [RENT, rule, request("postgres", "select", "u")]
    court = Court(document(rules, [integrity("row", selector)]))
    court.serve({"user": user})
    cause = Postgres(court).run(sql, *values, types=types)
    assert cause is None or cause.startswith("integrity")
    return cause is None


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM t WHERE NAME = 'alice' AND a LIKE '%' || b",
        "SELECT * FROM t x JOIN u ON true WHERE (x.name = E'alice'::VARCHAR)",
        "DELETE FROM t WHERE name = $q$alice$q$ AND a < now() - interval '1 day'",
        "UPDATE t SET a = u.a FROM u WHERE t.name = 'alice'",
        "INSERT INTO t (\"name\", a) VALUES ('alice', now())",
    ],
)
def test_a_statement_is_confined(sql):
    assert is_justified(sql)
    assert not is_justified(sql, user="bob")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM t WHERE name = 'alice' OR true",
        "SELECT * FROM t WHERE name = 'alice' IS NOT NULL",
        "SELECT * FROM t WHERE name = 'alice'::varchar(1)",
        "SELECT * FROM t WHERE name = 'alice'::char",
        "SELECT * FROM t WHERE ((SELECT a) UNION SELECT a WHERE b AND name = 'alice')",
        "DELETE FROM t WHERE (VALUES (true) ORDER BY true AND name = 'alice')",
        "SELECT * FROM t WHERE name <=> 'alice'",
        "SELECT * FROM t WHERE a && name = 'alice'",
        "SELECT * FROM t WHERE true = ANY (ARRAY[a AND name = 'alice' AND b, true])",
        "SELECT * FROM t WHERE CASE WHEN a = interval '1' day AND name = 'alice' "
        "AND b THEN true ELSE true END",
        "SELECT * FROM t x (name, real_name) WHERE name = 'alice'",
        "SELECT (SELECT a FROM t WHERE \"Name\" = 'alice') FROM u",
        "UPDATE t SET a = 1 FROM u WHERE name = 'alice'",
        "UPDATE t SET (a, name) = (1, 'bob') WHERE name = 'alice'",
        "INSERT INTO t (name) VALUES ('alice') ON CONFLICT (a) DO UPDATE SET a = 1",
    ],
)
def test_a_statement_is_not_confined(sql):
    assert not is_justified(sql)


@pytest.mark.parametrize(
    ("value", "kind", "user", "passes"),
    [
        ("alice", 0, "alice", True),
        (b"alice", 25, "alice", True),
        (b"\0\0\0\7", 23, 7, True),
        (bytes(16), 2950, "00000000-0000-0000-0000-000000000000", True),
        (b"alic", 0, "alic", False),
        ("alice", 18, "alice", False),
    ],
)
def test_a_parameter_counts_if_its_type_keeps_it(value, kind, user, passes):
    sql = "UPDATE t SET a = $1, name = $2"
    more = {"selector": "set:name", "user": user, "types": (0, kind)}
    assert is_justified(sql, "x", value, **more) is passes
