"""Rules that accept dangerous forms of HTTP request, and the SQL verb ``set``."""

import json

import pytest

from flowtap.model import rules
from flowtap.model.rules import Capability, Quirk
from ftc.compile.rules import requests, words
from tests.unit.ftc import store
from tests.unit.ftc.test_rules import BASE, PORTS


def document(protocol, action, target, **more):
    scope = {"direction": "out", "protocol": protocol}
    rule = {**scope, "action": action, "target": target, **more}
    return {"version": 1, "service": "a", "speaks": [scope], "requests": [rule]}


@pytest.mark.parametrize(
    "given",
    [
        document("http", "GET", "/x", accepts=sorted(map(str, Quirk))),
        document("http", "GET", "/a%2Fb", accepts=["encoded_slash"]),
        document("http", "GET", "/a//b", accepts=["empty_segment"]),
        document("mysql", "set", "foreign_key_checks"),
    ],
)
def test_an_opt_in_is_stored_whole_and_kept_from_older_members(given):
    parsed = rules.parse(given)
    assert rules.to_json(parsed) == given
    assert Capability.OPT_IN in rules.needs(parsed)


def test_rules_without_an_opt_in_are_stored_as_before():
    parsed = rules.parse(document("http", "GET", "/x", accepts=[]))
    assert rules.to_json(parsed) == document("http", "GET", "/x")
    assert Capability.OPT_IN not in rules.needs(parsed)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (document("http", "GET", "/x", accepts=["slash"]), "use one of encoded_slash"),
        (document("http", "GET", "/x", accepts="semicolon"), "must be a list"),
        (document("http", "GET", "/a%2Fb", accepts=["semicolon"]), "without '%2F'"),
        (document("http", "GET", "/a//..", accepts=["empty_segment"]), "without '/..'"),
        (document("amqp", "get", "x", accepts=["semicolon"]), "only for http"),
        (document("mysql", "set", "shop.x"), "session variable"),
    ],
)
def test_a_bad_opt_in_is_refused(given, cause):
    with pytest.raises(rules.RulesError, match=cause):
        rules.parse(given)


def compiled(*lines):
    said = store.decide(BASE + "\n".join(lines), store.cloud(PORTS))
    assert not said.warnings
    return {contract.src_port_id: contract.rules for contract in said.contracts}


def test_opt_ins_reach_both_ends_and_are_put_in_words():
    old = compiled()
    new = compiled(
        'may_request("web", "api", "get /x/{id} WITH Semicolon,encoded_slash")',
        'may_request("api", "db", "SET FOREIGN_KEY_CHECKS")',
    )
    assert words.changes(old["api"], new["api"]) == [
        '+ may accept "GET /x/{id} with encoded_slash, semicolon" from web',
        '+ may send "SET foreign_key_checks" to db',
    ]
    for text in new.values():
        assert Capability.OPT_IN in rules.needs(
            rules.parse(json.loads(text), with_book=True)
        )


@pytest.mark.parametrize("written", ["GET /x", "GET /x with semicolon"])
def test_an_opt_in_is_no_way_round_only_while(written):
    text = compiled(
        'may_connect("api", "web", "http", 80)',
        'may_request("api", "web", "GET /x")',
        'may_request("api", "web", "GET /x with semicolon")',
        f'only_while("api", "{written}", "GET /users/{{id}}")',
    )["api"]
    sent = [r for r in json.loads(text)["requests"] if r["target"] == "/x"]
    assert [rule["serving"] for rule in sent] == ["GET /users/{id}"] * 2


def test_a_path_with_the_word_with_keeps_its_meaning():
    [request] = requests.read("GET /films/gone with wind")
    assert (request.target, request.quirks) == ("/films/gone with wind", ())
