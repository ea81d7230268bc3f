"""DNS names as members of a service, and ``may_resolve``."""

import json

import pytest

from ftc.compile.rules import words
from ftc.language.diagnostics import PolicyError
from tests.unit.ftc import store

TEXT = """
service(tag, port) :- flowtap:port_tags(port, tag)
execute[flowtap:isolate("web")]
may_connect("web", "pay", "tcp", 443)
"""


def decide(*lines):
    cloud = store.cloud({"web": "10.0.0.5", "db": "10.0.0.7"})
    return store.decide(TEXT + "\n".join(lines), cloud)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("api.example.com", "api.example.com"),
        ("*.Example.COM.", "*.example.com"),
        ("163.com", "163.com"),
        ("db.", "db"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("_sip._tcp.example.com", "_sip._tcp.example.com"),
    ],
)
def test_a_name_is_stored_as_it_is_on_the_wire(typed, meant):
    said = decide(f'service("pay", "{typed}")', f'may_resolve("web", "{typed}")')
    (contract,) = said.contracts
    rules = json.loads(contract.rules)
    assert (rules["names"], rules["lookups"]) == ({"pay": [meant]}, [meant])
    assert not said.warnings and said.books["store"]["pay"] == ()
    assert f"finds pay under the name {meant}" in words.describe(contract.rules)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('service("pay", "https://api.example.com/v1")', 'write "api.example.com"'),
        ('service("pay", "api.example.com:443")', 'write "api.example.com"'),
        ('service("pay", "api..example.com")', "not a DNS name"),
        ('service("pay", "10.0.0.x")', "not an address"),
        ('service("pay", "a.b") may_resolve("db", "a.b")', "can look up any name"),
        ('service("pay", "a.b") may_resolv("web", "a.b")', "may_resolve"),
    ],
)
def test_mistakes_are_errors(line, advice):
    with pytest.raises(PolicyError) as raised:
        decide(line)
    assert advice in "".join(f"{d.message} {d.hint}" for d in raised.value.diagnostics)


def test_a_name_makes_no_client():
    said = decide('service("pay", "a.b")', 'may_connect("pay", "web", "tcp", 80)')
    assert ["only DNS names" in each for each in said.warnings] == [True]
