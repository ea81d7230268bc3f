"""PostgreSQL looks for a table in the schema of the user's name before ``public``."""

import psycopg
import pytest

from tests.harness.court import RENT, Court, document, integrity, request

SCHEMA = """
DROP SCHEMA IF EXISTS app, public CASCADE; DROP ROLE IF EXISTS app;
CREATE ROLE app LOGIN SUPERUSER; CREATE SCHEMA app; CREATE SCHEMA public;
CREATE TABLE app.ledger (name text); INSERT INTO app.ledger VALUES ('alice'), ('bob');
CREATE TABLE public.carts (name text);
"""
WIDE, READ = "* public.*", "select app.ledger"
WIPE = "DELETE FROM ledger"
DENIED = ["request: no rule allows delete app.ledger"]


@pytest.fixture
def attempt(postgres, relay):
    """Gives the denials, and the number of rows that the user's own table is left."""
    login = {"host": "127.0.0.1", "dbname": "postgres", "autocommit": True}

    def run(rules, *statements, user="app", **options):
        direct.execute(SCHEMA)
        if isinstance(rules, list):
            rules = Court(document(request("postgres", *r.split()) for r in rules))
        way = relay(rules, "postgres", postgres)
        try:
            with psycopg.connect(**login, port=way.port, user=user, **options) as link:
                for statement in statements:
                    link.execute(statement)
        except psycopg.OperationalError:
            assert way.denials
        return way.denials, len(direct.execute("TABLE app.ledger").fetchall())

    with psycopg.connect(**login, port=postgres, user="postgres") as direct:
        yield run


@pytest.mark.parametrize("named", [READ, "select app.*", "select a*.ledger"])
def test_a_rule_for_all_of_public_does_not_reach_it(attempt, named):
    assert attempt([WIDE, named], WIPE) == (DENIED, 2)
    assert attempt([WIDE, named, "delete app.ledger"], WIPE) == ([], 0)


@pytest.mark.parametrize(
    ("user", "before"),
    [
        ("app", ['SET search_path TO "$user", public']),
        ("app", ["SET search_path TO public", "RESET search_path"]),
        ("app", ["SET search_path TO public", "SET search_path TO public, '$user'"]),
        ("postgres", ["SET ROLE app"]),
        ("postgres", ["SELECT set_config('role', 'app', false)"]),
        ("postgres", ["SET SESSION AUTHORIZATION 'app'"]),
    ],
)
def test_nor_after_a_change_of_path_or_role(attempt, user, before):
    rules = [WIDE, READ, "set *"]
    assert attempt(rules, *before, WIPE, user=user) == (DENIED, 2)


def test_a_path_of_that_schema_alone_is_not_public(attempt):
    for rules, outcome in (([WIDE], (DENIED, 2)), (["* app.*"], ([], 0))):
        assert attempt(rules, 'SET search_path TO "$user"', WIPE) == outcome
        assert attempt(rules, WIPE, options="-c search_path=$user") == outcome


@pytest.mark.parametrize(("name", "left"), [("bob", 2), ("alice", 1)])
def test_a_must_match_holds_for_the_bare_name(attempt, name, left):
    row = request("postgres", "delete", "app.ledger", kind="row")
    rules = [RENT, row, request("postgres", "*", "public.*")]
    court = Court(document(rules, [integrity("row", "sql:name")]))
    court.serve({"user": "alice"})
    denials, rows = attempt(court, f"{WIPE} WHERE name = '{name}'")
    assert ([d[:9] for d in denials], rows) == (["integrity"] * (left - 1), left)


@pytest.mark.parametrize(
    ("rules", "before"),
    [
        ([WIDE], []),
        ([WIDE, READ, "select carts", "select *.*"], []),
        ([WIDE, "select app.*"], ["SET search_path TO public"]),
        # As ftc suggest writes them for a client that gives the schema at times.
        (["delete public.carts", "select app.carts"], []),
    ],
)
def test_the_tables_of_public_need_no_more_rules(attempt, rules, before):
    assert attempt(rules, *before, "DELETE FROM carts") == ([], 2)
