"""The stored form of a port's rules."""

import copy
import json
import re

import pytest

from flowtap.model import rules
from flowtap.model.rules import Capability, Observation, RulesError

EXAMPLE = json.loads(rules.__doc__.split("::", 1)[1].partition("Only ``")[0])


def changed(path, value):
    document = copy.deepcopy(EXAMPLE)
    *parents, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    node = document
    for step in parents:
        node = node[step]
    node[last] = value
    return document


def test_the_documented_example_has_one_canonical_form():
    canonical = rules.to_json(rules.parse(EXAMPLE))
    shuffled = changed("requests", EXAMPLE["requests"][::-1] * 2)
    assert json.dumps(rules.to_json(rules.parse(shuffled))) == json.dumps(canonical)
    assert rules.to_json(rules.parse(canonical)) == canonical
    assert set(rules.parse(canonical).requests) == set(rules.parse(EXAMPLE).requests)


def test_needs():
    assert rules.needs(rules.parse({"version": 1, "service": "a"})) == {"connection"}
    needed = rules.needs(rules.parse(changed("unseen", "finish")))
    assert needed == {"connection", "http", "mysql", "serving", "integrity"} | {
        Capability.FINISH,
        Capability.OPT_IN,
    }


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("version", 2, "rules.version is 2; this release reads 1"),
        ("version", True, "rules.version is True"),
        ("service", None, "rules.service is missing"),
        ("service", "a\nb", "printable"),
        ("deny", [], "unknown key 'deny'"),
        ("mode", "block", "use one of enforce, audit"),
        ("linger", 301, "from 0 to 300"),
        ("services.db", ["10.0.1.1/28"], "has host bits set"),
        ("connections.0.port", 0, "connections[0].port is 0"),
        ("connections.0.port", [90, 80], "put the lower port first"),
        ("connections.0.protocol", "icmp", "needs tcp, udp or sctp"),
        ("connections.1.peer", "nobody", "not in services"),
        ("speaks.2", {"direction": "in", "protocol": "amqp"}, "that speaks http"),
        ("speaks.2.protocol", "amqp", "requests[2] is for mysql, which no such port"),
        ("requests.1.action", "post", "a method in capitals"),
        ("requests.1.target", "bill", "starts with /"),
        ("requests.1.target", "/bill?a=1", "without '?'"),
        ("requests.1.target", "/a/../b", "without '/..'"),
        ("requests.1.target", "/**/a", "** comes last"),
        ("requests.1.target", "/a*", "a whole segment"),
        ("requests.2.action", "grant", "use * or select"),
        ("requests.2.target", "a.b.c", "TABLE or DATABASE.TABLE"),
        ("requests.2.serving", "bill", "no incoming request has that kind"),
        ("requests.0.serving", "rent", "only for outgoing"),
        ("integrity.0.kind", "rent", "no outgoing request has that kind"),
        ("integrity.0.value", "sql:user", "http has only"),
        ("integrity.0.value", "user", "use SOURCE:NAME"),
        ("integrity.0.value", None, "both value and equals"),
        ("integrity.0.equals", "path:name", "has no {name}"),
    ],
)
def test_an_error_names_its_place_and_cause(path, value, cause):
    with pytest.raises(RulesError, match=re.escape(cause)):
        rules.parse(changed(path, value))


def test_a_value_of_any_wrong_type_is_a_rules_error():
    def paths(node, prefix=""):
        items = node.items() if isinstance(node, dict) else enumerate(node)
        for key, child in items:
            yield f"{prefix}{key}"
            if isinstance(child, dict | list):
                yield from paths(child, f"{prefix}{key}.")

    for path in paths(EXAMPLE):
        for value in (1.5, [[]], {"": {}}, "", False):
            with pytest.raises(RulesError):
                rules.parse(changed(path, value))


def test_an_observation_survives_a_log():
    seen = Observation(
        ts=1.0,
        port_id="p",
        service="a",
        direction="out",
        peer_address="10.0.0.2",
        peer=None,
        transport="icmp",
        port=None,
    )
    record = {key: value for key, value in seen.to_json().items() if value is not None}
    assert Observation.from_json({**record, "vlan": 7}) == seen
    with pytest.raises(RulesError, match="not an observation"):
        Observation.from_json({"ts": 1})
