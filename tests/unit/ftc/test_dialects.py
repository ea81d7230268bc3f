"""A rule in another tool's notation is reported, with what to write instead."""

import json
import re
from pathlib import Path

import pytest

from ftc import policy
from ftc.language.diagnostics import PolicyError
from ftc.language.values import show
from tests.unit.ftc import store

HERE = Path(__file__).parent
BASE = """\
service("a", "shipping") service("b", "10.9.0.2")
execute[flowtap:protect("a", "guard")]
may_connect("a", "b", "{}", 1)
"""


def text_of(request, protocol):
    return f'{BASE.format(protocol)}may_request("a", "b", {show(request)})'


def said(request, protocol):
    try:
        return policy.from_text(text_of(request, protocol)).warnings
    except PolicyError as refusal:
        return refusal.errors


def cases(protocol, table):
    rows = (line.split("  ->  ") for line in table.strip().splitlines())
    return [(protocol, wrong.strip(), right) for wrong, right in rows]


HTTP = r"""
    GET /orders/:id  ->  GET /orders/{id}
    GET /u/:id/o/:id  ->  GET /u/{id}/o/{id2}
    GET /orders/:id.json  ->  GET /orders/{id}
    GET /orders/:id?  ->  GET /orders/{id}
    GET /orders/:id(\d+)  ->  GET /orders/{id}
    GET /carts/<int:cart>/  ->  GET /carts/{cart}/
    GET /carts/<cart>  ->  GET /carts/{cart}
    GET /u/{user:[0-9]+}  ->  GET /u/{user}
    GET /u/{user:int}  ->  GET /u/{user}
    GET /u/{{user}}  ->  GET /u/{user}
    GET /u/${user}  ->  GET /u/{user}
    GET /u/#{user}  ->  GET /u/{user}
    GET /u/$userId  ->  GET /u/{userId}
    GET /u/[user]  ->  GET /u/{user}
    GET /u/{}  ->  GET /u/{id}
    GET /u/%s/x  ->  GET /u/{id}/x
    GET /u/%d  ->  GET /u/{id}
    GET /u/[0-9]+  ->  GET /u/{id}
    GET /u/[0-9]{3}  ->  GET /u/{id}
    GET /u/\d+  ->  GET /u/{id}
    GET /u/[^/]+/x  ->  GET /u/{id}/x
    GET /u/(?P<user>[^/]+)/$  ->  GET /u/{user}/
    GET /u/(new|old)  ->  GET /u/{id}
    GET /u/.*/x  ->  GET /u/*/x
    POST /v1/{name}:cancel  ->  POST /v1/{name}
    GET /f/{*rest}  ->  GET /f/**
    GET /f/{rest...}  ->  GET /f/**
    GET /f/{proxy+}  ->  GET /f/**
    GET /f/{p:path}  ->  GET /f/**
    GET /f/<path:p>  ->  GET /f/**
    GET /f/*path  ->  GET /f/**
    GET /f/:path*  ->  GET /f/**
    GET /f/[...slug]  ->  GET /f/**
    GET /f/(.*)  ->  GET /f/**
    GET /f/.+  ->  GET /f/**
    GET /f/**/*.js  ->  GET /f/**
    GET /css/*.css  ->  GET /css/*
    GET /public$  ->  GET /public
    GET /{$}  ->  GET /
    GET ^/public$  ->  GET /public
    PUT ^/a\.txt  ->  PUT /a.txt
    GET /a/?  ->  GET /a
    GET http://b/a  ->  GET /a
    POST https://b:8443/a  ->  POST /a
    GET /a HTTP/1.1  ->  GET /a
    GET /a, /b  ->  GET /a
    GET /a?page=1  ->  GET /a
    GET /a#top  ->  GET /a
    GET /caf%C3%A9/a%20b  ->  GET /café/a b
    GET /100%  ->  GET /{id}
    GET /a/../b  ->  GET /b
    GET /a/.. /b  ->  GET /b
    GET /p/a%2fb  ->  GET /p/a%2Fb with encoded_slash
    GET /p/a%252Fb  ->  GET /p/{id} with double_encoding
    GET /a;v=1 with encoded_slash  ->  GET /a with encoded_slash, semicolon
    GET /a//b  ->  GET /a//b with empty_segment
    ANY /health  ->  * /health
    http ANY /health  ->  * /health
    http all /health  ->  * /health
"""
MYSQL = r"""
    SELECT shop.%  ->  SELECT shop.*
    DELETE log_%  ->  DELETE log_*
    SELECT `shop`.`users`  ->  SELECT shop.users
    SELECT [users]  ->  SELECT users
    SELECT * FROM users  ->  SELECT users
    SELECT users;  ->  SELECT users
    SELECT users, orders  ->  SELECT users
    SELECT users WHERE id = 1  ->  SELECT users
    INSERT users(name)  ->  INSERT users
    CALL bill()  ->  CALL bill
    SELECT log_[0-9]+  ->  SELECT log_*
    SELECT ^log_.*$  ->  SELECT log_*
    SELECT tenant_{id}.users  ->  SELECT tenant_*.users
    SET foreign_key_checks = 0  ->  SET foreign_key_checks
    SET @@session.unique_checks  ->  SET unique_checks
"""
AMQP = r"""
    consume jobs.#  ->  consume jobs.*
    * #  ->  * *
    declare ^amq\.gen-.*$  ->  declare amq.gen-*
    declare .*  ->  declare *
    consume reply.{id}  ->  consume reply.*
    consume reply.${id}  ->  consume reply.*
    consume jobs.%  ->  consume jobs.*
    publish (a|b)  ->  publish a
    publish amq.default  ->  publish QUEUE
"""


@pytest.mark.parametrize(
    ("protocol", "wrong", "right"),
    [*cases("http", HTTP), *cases("mysql", MYSQL), *cases("amqp", AMQP)],
)
def test_the_hint_is_a_rule_that_draws_no_remark(protocol, wrong, right):
    [diagnostic] = said(wrong, protocol)
    assert diagnostic.line == 4
    assert re.search(r'write "(.*?)"', diagnostic.hint)[1] == right
    assert not said(right, protocol)


@pytest.mark.parametrize(
    ("protocol", "wrong", "words"),
    [
        ("http", "GET|POST /a", "each method its own rule"),
        ("http", "http GET,POST /a", "each method its own rule"),
        ("http", "http PSOT /a", "did you mean 'POST'"),
        ("http", "CONNECT /a", "always blocked"),
        ("http", "GET /a with semicolons", "did you mean 'semicolon'"),
        ("http", "GET /{a} with encoded-slash", "did you mean 'encoded_slash'"),
        ("http", "GET /{a} with semicolon, dots", "use encoded_slash, semicolon"),
        ("amqp", "consume a with semicolon", "only for HTTP"),
        ("mysql", "SET GLOBAL max_connections", "only a session's variable"),
    ],
)
def test_other_rules_that_cannot_match(protocol, wrong, words):
    [diagnostic] = said(wrong, protocol)
    assert words in diagnostic.hint


@pytest.mark.parametrize(
    ("protocol", "honest"),
    [
        *(
            ("http", f"POST {path}")
            for path in (
                *("/v1/things:batchGet", "/odata/$metadata", "/Patient/{id}/$validate"),
                *("/Products(1)", "/@me", "/~ann", "/c++", "/wiki/File:A.png", "/"),
                *("/.well-known/x", "/a b/", "/a,b", "/a=b&c", "/*/x/**", "/a/-/b"),
                *("/v1/a...b", "/\u65e5\u672c", "/it's", "/at/12:30:00"),
            )
        ),
        ("http", "http BREW /pot"),
        *(("mysql", f"SELECT {t}") for t in ("a$b", "shop.*", "*.*", "order lines")),
        *(("amqp", f"* {q}") for q in ("jobs.*", "celery@*.pidbox", "a:b", "c#1")),
    ],
)
def test_honest_literals_draw_no_remark(protocol, honest):
    assert not said(honest, protocol)


def test_check_warns_at_each_placeholder(ftc):
    result = ftc("check", HERE / "route-placeholders.dl")
    lines = re.findall(r"\.dl:(\d+):\d+: warning", result.out + result.err)
    assert (result.status, lines) == (0, ["7", "8", "9", "10", "11"])


@pytest.mark.parametrize(
    "rows",
    [
        'may_request("a", "b", "GET /o/:id")',
        'may_request(c, "b", "GET /o/:id") :- n(c)\nn("a")',
        'may_request("a", "b", r) :- n(r)\nn("GET /o/:id")',
    ],
)
def test_a_policy_that_the_last_release_took_stays_in_force(rows):
    text = BASE.format("http") + rows
    decided = store.decide(text)
    [contract] = decided.contracts
    assert json.loads(contract.rules)["requests"][0]["target"] == "/o/:id"
    [warning] = (*policy.from_text(text).warnings, *decided.warnings)
    assert "GET /o/{id}" in str(warning)


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        *(
            (f"json:{a}", 'write "json:a.0.b"')
            for a in ("$.a[0].b", "/a/0/b", ".a.0.b")
        ),
        ("json:$['a'][0]", 'write "json:a.0"'),
        ("json:items[*].id", "names one value"),
        ("header:HTTP_X_USER", 'write "header:X_USER"'),
        ("query:?user=", 'write "query:user"'),
        ("sql:users.`name`", 'write "sql:name"'),
        *((honest, None) for honest in ("json:$ref", "form:user[id]", "json:a.0")),
    ],
)
def test_a_selector_in_another_notation(written, hint):
    sent = "SELECT users" if written.startswith("sql") else "POST /bill"
    text = text_of("POST /bill", "http") + (
        'may_connect("a", "b", "mysql", 2) may_request("a", "b", "SELECT users")\n'
        'may_connect("b", "a", "http", 1) may_request("b", "a", "POST /rent")\n'
        f'must_match("a", "{sent}", "{written}", "POST /rent", "json:user")'
    )
    warnings = policy.from_text(text).warnings
    assert [hint in warning.hint for warning in warnings] == [True] * bool(hint)
