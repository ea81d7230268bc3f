"""Rules that accept dangerous forms of HTTP request, and the SQL verb ``set``."""

import pytest

from flowtap.model import rules
from flowtap.model.rules import Capability, Quirk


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
    ("given", "words"),
    [
        (document("http", "GET", "/x", accepts=["slash"]), "use one of encoded_slash"),
        (document("http", "GET", "/x", accepts="semicolon"), "must be a list"),
        (document("http", "GET", "/a%2Fb", accepts=["semicolon"]), "without '%2F'"),
        (document("http", "GET", "/a//..", accepts=["empty_segment"]), "without '..'"),
        (document("amqp", "get", "x", accepts=["semicolon"]), "only for http"),
        (document("mysql", "set", "shop.x"), "session variable"),
    ],
)
def test_a_bad_opt_in_is_refused(given, words):
    with pytest.raises(rules.RulesError, match=words):
        rules.parse(given)
