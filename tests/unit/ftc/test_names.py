"""DNS names as members of a service, and ``may_resolve``."""

import json

import pytest

from ftc import policy
from ftc.compile.rules import words
from ftc.engine.evaluation import Model
from ftc.language.diagnostics import PolicyError
from ftc.suggest import logs
from ftc.suggest.current import Current
from ftc.suggest.usage import Usage
from ftc.suggest.writer import Suggestion
from tests.unit.ftc import store
from tests.unit.ftc.test_suggest import permissions, seen, suggest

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


NAMED = """
service(tag, port) :- flowtap:port_tags(port, tag)
service("pay", "*.example.com")
service("anyone", "0.0.0.0/0")
may_resolve("shipping", "*.internal")
execute[flowtap:protect("shipping", "guard")]
"""


def test_a_suggestion_keeps_the_names_and_uses_them(ftc):
    log = seen(
        "shipping", "192.0.2.7", 443, "tls connect a.example.com", "out", peer="pay"
    )
    text = suggest(ftc, log, text=NAMED).out
    assert permissions(text) == {
        ("shipping", "pay", "tls", 443),
        ("shipping", "pay", "tls a.example.com"),
    }
    assert 'may_resolve("shipping", "*.internal")' in text and "*.example.com" in text


def test_a_link_has_its_named_service():
    link = {"port_id": "shipping", "src_ip": store.ADDRESSES["shipping"], "count": 1}
    link |= {"dst_ip": "192.0.2.7", "dst_service": "pay", "dst_port": 443}
    traffic = logs.of_links([link | {"protocol": "tcp", "answered": True}])
    current = Current(Model(policy.from_text(NAMED), store.cloud()))
    text = Suggestion(Usage(traffic, current, apart=True), current).text("guard")
    assert permissions(text) == {("shipping", "pay", "tcp", 443)}
