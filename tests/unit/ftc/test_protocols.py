"""How a policy writes the requests of gRPC, WebSocket and Redis."""

import json

import pytest
from google.protobuf import descriptor_pb2, text_format

from flowtap.model import rules
from ftc.compile.rules import requests, words
from ftc.compile.rules.requests import RuleError
from ftc.language.diagnostics import PolicyError
from tests.unit.ftc.test_opt_ins import compiled

CACHE = 'may_connect("api", "db", "redis", 6379)'


@pytest.mark.parametrize(
    ("text", "action", "target", "shown"),
    [
        ("grpc shop.Pricing/Quote", "grpc", "/shop.Pricing/Quote", None),
        ("GRPC /shop.Pricing/*", "grpc", "/shop.Pricing/*", "grpc shop.Pricing/*"),
        ("websocket /live/{room}", "websocket", "/live/{room}", None),
        ("redis GET cart:*", "get", "cart:*", None),
        ("redis * {cart}:*", "*", "{cart}:*", None),
        ("redis info", "info", "*", "redis INFO"),
        ("redis CONFIG GET", "config|get", "*", "redis CONFIG|GET"),
        ("redis EVALSHA a", "eval", "a", "redis EVAL a"),
        ("redis SCRIPT ab12", "script", "ab12", None),
    ],
)
def test_a_request_is_read_and_shown(text, action, target, shown):
    (request,) = requests.read(text)
    assert (request.action, request.target) == (action, target)
    assert str(request) == (shown or text)
    assert requests.read(str(request)) == (request,)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("redis GET", "GET KEY"),
        ("redis HGETAL cart:1", "hgetall"),
        ("redis CONFIG", "subcommand"),
        ("redis KEYS cart:*", "must be *"),
        ("HGETALL cart:1", '"redis HGETALL cart:1"'),
        ("websocket live", "start the path with /"),
        ("redis GET cart:{id}", '"redis GET cart:*"'),
        ("grpc shop.Pricing.Quote", "SERVICE/METHOD"),
    ],
)
def test_a_mistake_gets_advice(text, hint):
    try:
        said = requests.advice(requests.read(text)[0])
    except RuleError as error:
        said = error.hint
    assert hint in said


def test_both_ends_get_the_rules_and_older_members_do_not():
    new = compiled(
        CACHE,
        'may_request("web", "api", "grpc shop.Users/Get")',
        'may_request("web", "api", "websocket /live")',
        'may_request("api", "db", "redis GET user:*")',
        'must_match("api", "redis GET user:*", "key:2",',
        '"grpc shop.Users/Get", "grpc:1")',
    )
    changes = "\n".join(words.changes(compiled()["api"], new["api"]))
    assert '+ may accept "grpc shop.Users/Get" from web' in changes
    assert '+ may send "redis GET user:*" to db' in changes
    needs = rules.needs(rules.parse(json.loads(new["api"]), with_book=True))
    assert {"grpc", "websocket", "redis"} <= needs


SECRET = "6f0e2a1c-58b4-4d7e-9c1a-3b2f7d9e0a45"
HTTPS = 'may_connect("api", "db", "https", 443)'


def test_https_is_read_with_a_key_and_by_its_name_without():
    key = f'tls_key("db", "https://barbican.example/v1/secrets/{SECRET}")'
    read = compiled(HTTPS, key, 'may_request("api", "db", "GET /rows")')
    named = compiled(HTTPS, 'may_request("api", "db", "tls *.Example.com")')
    for port in ("api", "db"):
        spoken = [json.loads(each[port])["speaks"] for each in (read, named)]
        with_key, without = (
            next(s for s in some if s["port"] == 443) for some in spoken
        )
        assert (with_key["protocol"], with_key["keys"]) == (
            "http",
            [f"barbican:{SECRET}"],
        )
        assert (without["protocol"], "keys" in without) == ("tls", False)
    assert '+ may send "tls *.example.com" to db' in words.changes(
        read["api"], named["api"]
    )


def test_inspectors_keep_their_order():
    new = compiled('execute[flowtap:inspect("api", "waf", "patterns")]')
    document = json.loads(new["api"])
    assert (document["inspectors"], "fails_open" in document) == (
        ["waf", "patterns"],
        False,
    )
    assert "inspect:waf" in rules.needs(rules.parse(document, with_book=True))
    assert new["web"] == compiled()["web"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([HTTPS, 'may_request("api", "db", "GET /rows")'], "add tls_key"),
        (['tls_key("db", "file:../other/web")'], "not the name of a key"),
        (
            [HTTPS, 'may_request("api", "db", "tls https://a.example/")'],
            "tls a.example",
        ),
        (['execute[flowtap:inspect("api")]'], "2 to 9 arguments"),
        (['execute[flowtap:inspect("api", "waf, patterns")]'], "its own argument"),
        (
            [f'execute[flowtap:inspect("api", "{name}")]' for name in ("a", "b")],
            "in one row",
        ),
    ],
)
def test_a_mistake_about_keys_or_inspectors_is_an_error(lines, cause):
    with pytest.raises(PolicyError, match=cause):
        compiled(*lines)


DESCRIPTORS = """file { name: "shop.proto" package: "shop"
  message_type { name: "User"
    field { name: "id" number: 3 type: TYPE_INT64 }
    field { name: "tags" number: 4 type: TYPE_STRING label: LABEL_REPEATED }
    field { name: "score" number: 5 type: TYPE_SINT32 } }
  message_type { name: "Ask"
    field { name: "user" number: 2 type: TYPE_MESSAGE type_name: ".shop.User" } }
  service { name: "Users"
    method { name: "Get" input_type: ".shop.Ask" output_type: ".shop.User" } } }"""


def test_a_descriptor_set_names_the_fields(ftc, tmp_path):
    described = text_format.Parse(DESCRIPTORS, descriptor_pb2.FileDescriptorSet())
    (path := tmp_path / "shop.pb").write_bytes(described.SerializeToString())
    facts = ftc("fields", str(path)).out
    assert facts == 'grpc_field("shop.Users/Get", "user.id", "2.3")\n'

    def bound(name):
        call = '"grpc shop.Users/Get"'
        return compiled(
            facts,
            f'may_request("web", "api", {call})',
            f'must_match("api", "SELECT users", "sql:id", {call}, "grpc:{name}")',
        )

    assert bound("user.id") == bound("2.3")
    with pytest.raises(PolicyError, match=r"did you mean.*user\.id"):
        bound("user.di")
    path.write_text(DESCRIPTORS)
    assert "--descriptor_set_out" in ftc("fields", str(path)).err
