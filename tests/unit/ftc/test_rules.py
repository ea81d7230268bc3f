"""Rule tables become contracts, and their mistakes are found at their line."""

import dataclasses
import ipaddress
import itertools
import json
import random

import pytest

from flowtap.model import rules
from flowtap.model.rules import books
from ftc import policy, sandbox
from ftc.compile import audit, plan
from ftc.compile.contract import Stored
from ftc.compile.rules import requests
from ftc.errors import FtcError
from ftc.language.diagnostics import PolicyError
from ftc.scope import Scope
from ftc.serve import status
from ftc.stored import evaluator
from ftc.stored import policies as stored
from tests.unit.ftc import store

BASE = """\
part("web") part("api") part("db")
service(name, port) :- part(name), flowtap:port_tags(port, name)
execute[flowtap:protect(name, "guard")] :- part(name)
may_connect("web", "api", "http", 80)
may_connect("api", "db", "mysql", 3306)
may_request("web", "api", "GET /users/{id}")
may_request("api", "db", "SELECT users")
"""
LINE = BASE.count("\n") + 1
PORTS = {"web": "10.0.0.5", "api": "10.0.0.6", "db": "10.0.0.7"}
SELECT, GET = '"SELECT users"', '"GET /users/{id}"'


def compiled(text=BASE, facts=None):
    said = store.filled(text, facts or store.cloud(PORTS))
    return {c.src_port_id: json.loads(c.rules) for c in said.contracts}


def test_the_store_has_a_contract_for_each_port():
    assert not policy.from_text(store.TEXT).warnings
    said = store.decide()
    assert not (said.warnings or said.uncovered or said.not_executed)
    assert sorted(
        (c.src_port_id, c.monitor_id, c.action, c.flow, c.direction, c.failure_mode)
        for c in said.contracts
    ) == [(p, "m1", "redirect", "", "both", "closed") for p in sorted(store.PARTS)]
    program = policy.from_text(store.TEXT, "store")
    assert sandbox.decide(program, store.cloud(), {"store": "store"}) == said


def test_a_rule_is_at_both_of_its_ends():
    text = f'{BASE}must_match("api", "select users", "sql:id", {GET}, "path:id")'
    web, api, db = map(compiled(text).get, PORTS)
    get = {"protocol": "http", "action": "GET", "target": "/users/{id}"}
    select = {"protocol": "mysql", "action": "select", "target": "users"}
    assert web["requests"] == [{"direction": "out", "peer": "api", **get}]
    assert db["requests"] == [{"direction": "in", "peer": "api", **select}]
    assert api["requests"] == [
        {"direction": "in", "peer": "web", "kind": "GET /users/{id}", **get},
        {"direction": "out", "peer": "db", "kind": "SELECT users", **select},
    ]
    assert api["integrity"] == [
        {
            "kind": "SELECT users",
            "value": "sql:id",
            "serving": "GET /users/{id}",
            "equals": "path:id",
        }
    ]
    link = {"direction": "in", "peer": "api", "port": 3306}
    assert db["connections"] == [{**link, "protocol": "tcp"}]
    assert db["speaks"] == [{**link, "protocol": "mysql"}]
    assert db["services"] == {name: [PORTS[name]] for name in ("api", "db")}


def test_attributes_and_name_servers():
    text = BASE.replace('"guard"', '"m1", "order = 7; unseen = finish; linger = 3"')
    facts = store.cloud(PORTS)
    assert compiled(text)["db"]["resolvers"] == ["10.0.0.2"]
    facts["neutronv2:dns_nameservers"] = [("subnet", "192.0.2.53"), ("x", "192.0.2.9")]
    contract = store.filled(text, facts).contracts[0]
    made = rules.parse(json.loads(contract.rules))
    assert (contract.order, made.unseen, made.linger) == (7, "finish", 3)
    assert made.resolvers == (ipaddress.ip_network("192.0.2.53"),)


def test_an_address_is_the_narrowest_services_alone():
    chance = random.Random(6)
    everything = list(ipaddress.ip_network("10.0.0.0/26"))
    for _ in range(100):
        owners = {ipaddress.ip_network("::/0"): "a"}
        for _ in range(8):
            prefix = chance.choice(everything), chance.randint(26, 32)
            owners[ipaddress.ip_network(prefix, strict=False)] = chance.choice("abc")
        sets = {
            o: tuple(books.spelt(n) for n in owners if owners[n] == o) for o in "abc"
        }
        result = {
            o: list(map(ipaddress.ip_network, texts))
            for o, texts in books.set_apart(sets).items()
        }
        for address in everything:
            around = sorted(
                (n.num_addresses, o) for n, o in owners.items() if address in n
            )
            found = [o for o, some in result.items() for n in some if address in n]
            assert found == [owner for _, owner in around[:1]]


def test_patterns_cover_and_overlap_as_their_paths_do():
    paths = [p for n in range(5) for p in itertools.product("abc", repeat=n)]

    def matched(pattern):
        parts = pattern.removesuffix("/**").split("/")[1:]
        return {
            path
            for path in paths
            if len(path) == len(parts) or (len(path) > len(parts) and "**" in pattern)
            if all(p in ("*", "{x}", s) for p, s in zip(parts, path, strict=False))
        }

    patterns = ["/**", "/a", "/b", "/*", "/{x}", "/a/**", "/a/b", "/*/b", "/a/*"]
    patterns += ["/*/**", "/a/b/**", "/b/*/a"]
    for one, other in itertools.product(patterns, repeat=2):
        [a], [b] = requests.read(f"GET {one}"), requests.read(f"get {other}")
        assert a.covers(b) == (matched(one) >= matched(other)), (one, other)
        assert a.overlaps(b) == bool(matched(one) & matched(other)), (one, other)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('may_connect("web", "dbb", "tcp", 22)', "did you mean 'db'"),
        ('may_connect(n, "dbb", "tcp", 22) :- part(n)', "did you mean 'db'"),
        ('may_connect("*", "db", "tcp", 22)', "0.0.0.0/0"),
        ('may_connect("web", "db", "mysq", 1)', "did you mean 'mysql'"),
        ('may_connect("web", "db", "wss", 443)', 'write "https"'),
        ('may_connect("web", "db", "tcp", 70000)', "not a port"),
        ('may_connect("web", "db", "icmp", 8)', "has no ports"),
        ('may_connect("web", "api", "amqp", "70-90")', "speaks http at policy:4"),
        ('may_request("web", "api", "PSOT /x")', "did you mean 'POST'"),
        ('may_request("web", "api", "GET /x?y=1")', 'write "GET /x"'),
        ('may_request("web", "api", "GET users")', "start the path with /"),
        ('may_request("web", "api", "/users")', "not a verb and a target"),
        ('may_request("api", "db", "SELCT users")', "did you mean 'select'"),
        ('may_request("api", "db", "INSERT INTO users")', 'write "INSERT users"'),
        ('may_request("web", "db", "SELECT users")', "no mysql or postgres connection"),
        (f'only_while("api", "SELECT user", {GET})', "did you mean 'SELECT users'"),
        (f'only_while("api", {SELECT}, "GET /other")', 'lets "api" receive'),
        (f'only_while("db", {SELECT}, {SELECT})', 'lets "db" send'),
        (f'only_while("api", {SELECT}, {SELECT})', "not something that a service"),
        (f'only_while("api", {SELECT})', "service, request, serving"),
        (
            f'only_while("api", {SELECT}, {GET}) may_request("api", "db", "* u*")',
            "at other times too",
        ),
        (f'must_mach("api", {SELECT}, "sql:id", {GET}, "path:id")', "'must_match'"),
        (f'must_match("api", {SELECT}, "sql:id", {GET}, "jsn:id")', "mean 'json'"),
        (f'must_match("api", {SELECT}, "json:id", {GET}, "path:id")', "mysql has sql"),
        (f'must_match("api", {SELECT}, "sql:id", {GET}, "path:x")', "no segment {x}"),
        (
            f'must_match("api", {SELECT}, "sql:id", {GET}, "path:id") '
            f'only_while("api", {SELECT}, "GET /") may_request("web", "api", "GET /")',
            "must_match implies only_while",
        ),
        ('service("office", "10.1.2.3/24")', "10.1.2.0/24"),
        ('execute[flowtap:protect("wbe", "guard")] :- true', "no service"),
        ('execute[flowtap:protect("web", "guard", "lingr = 1")] :- true', "'linger'"),
        ('execute[flowtap:protect("web")] :- true', "2 or 3 arguments"),
    ],
)
def test_mistake_found_offline(line, words):
    with pytest.raises(PolicyError) as refusal:
        policy.from_text(BASE + line)
    assert {error.line for error in refusal.value.errors} == {LINE}
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("more", "cloud", "line", "words"),
    [
        ("", {"mode": "passive"}, 3, "is passive"),
        ("", {"selection": "addresses"}, 3, "selection is local"),
        ('service("db", "web")', {}, 2, '"web-name" is in both'),
        ('service("lb", "10.0.0.5")', {}, 2, "10.0.0.5, of the port"),
        ('service("lb", "web-name")', {}, LINE, "a port's name"),
        ('execute[flowtap:protect("db", "gaurd")] :- true', {}, LINE, "'guard'"),
        ('execute[flowtap:protect("db", "m1", "order=1")] :- true', {}, 3, "another"),
        ('may_request("web", "api", r) :- v(r)\nv("PSOT /")', {}, LINE, "'POST'"),
        ('may_request(n, "api", "GET /") :- part(n)', {}, LINE, "no http connection"),
        (
            f'only_while("x", {SELECT}, {GET})\nservice("x", "10.9.0.1") '
            'may_connect("web", "x", "http", 80) may_connect("x", "db", "mysql", 1) '
            f'may_request("web", "x", {GET}) may_request("x", "db", {SELECT})',
            {},
            LINE,
            "is not protected",
        ),
    ],
)
def test_mistake_found_with_the_cloud(more, cloud, line, words):
    policy.from_text(BASE + more)
    with pytest.raises(PolicyError) as refusal:
        store.decide(BASE + more, store.cloud(PORTS, **cloud))
    assert words in str(refusal.value)
    assert {error.line for error in refusal.value.errors} <= {line, LINE}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + 'may_connect("web", "db", "mysql", 1)', "so all are denied"),
        (BASE + "helper(1)", "nothing reads it"),
        (BASE + 'part("cache")', '3:25: warning: "cache" has no port'),
        (BASE + 'service("db", "gone")', "nor the id of a port"),
        (BASE.replace("execute", "#"), "nothing enforces 'may_connect'"),
        (
            BASE.replace('protect(name, "guard")', 'protect("db", "guard")'),
            'neither "web" nor "api" is protected',
        ),
    ],
)
def test_warning(ftc, text, words):
    result = ftc("plan", "p.dl", files={"p.dl": text}, facts=store.cloud(PORTS))
    assert result.status != 1 and result.err.count(words) == 1


def test_derived_rows_raise_no_false_alarm():
    text = BASE + (
        'may_connect(n, "web", "http", 80) :- part(n)\n'
        'may_request(n, "web", "GET /") :- part(n)\n'
        'may_request("api", "web", "GET /x")\n'
        'only_while("web", "GET /users/{id}", "GET /")\n'
    )
    assert not policy.from_text(text).warnings
    [rule] = (r for r in compiled(text)["web"]["requests"] if "serving" in r)
    assert (rule["peer"], rule["serving"]) == ("api", "GET /")


def test_a_stored_policy_can_take_its_services_from_another():
    text = (
        "service(n, p) :- base:service(n, p)\n"
        'execute[flowtap:protect("db", "guard")] :- true'
    )
    program = stored.Project({"base": BASE}).link("mine", text)
    assert not program.warnings


def test_a_stored_policy_recovers_as_soon_as_the_cloud_is_mended():
    served = evaluator.Evaluator(evaluator.Text("id", 1, "p", "audit", BASE), [], 60)
    with pytest.raises(FtcError, match=r":3:31: error: the monitor .* is passive"):
        served.decide(store.cloud(PORTS, mode="passive"))
    assert len(served.decide(store.cloud(PORTS)).contracts) == 3


def test_changes_are_made_in_place_and_told_in_words(ftc):
    said = store.decide(BASE, store.cloud(PORTS))
    grown = store.cloud({**PORTS, "web2": "10.0.0.9"}, {"web2": "web"})
    files = {
        "store.dl": BASE,
        "same.json": store.saved(said, store.cloud(PORTS)),
        "grown.json": store.saved(said, grown),
    }
    assert ftc("plan", "store.dl", "--facts", "same.json", files=files).status == 0
    out = ftc("plan", "store.dl", "--facts", "grown.json").out
    assert "+ web is at 10.0.0.9\nPlan for store: 1 to create, 0 to update" in out

    words = "plan", "store.dl", "--facts", "same.json"
    changes = ftc(*words, "--mode", "audit", "-f", "json").json
    assert [
        (u["after"]["action"], u["after"]["failure_mode"], u["after"]["rules"]["mode"])
        for u in changes["update"]
    ] == [("redirect", "open", "audit")] * 3
    out = ftc(*words, files={"store.dl": BASE.replace("SELECT", "DELETE")}).out
    assert '- may send "SELECT users" to db\n      + may send "DELETE users" to' in out
    assert "0 to create, 2 to update, 0 to delete, 1 unchanged" in out


def test_explain(ftc):
    facts = store.cloud(PORTS)
    files = {"store.dl": BASE, "f.json": store.saved(store.decide(BASE, facts), facts)}
    words = "explain", "store.dl", "--facts", "f.json"
    out = ftc(*words, "--contract", "c0", files=files).out
    assert 'flowtap:port_tags("api", "api")' in out and "no longer" not in out
    assert '  may accept "GET /users/{id}" from web\n' in out
    assert "no longer" in ftc(*words, "--contract", "c0", "--mode", "audit").out
    assert "it is in no service" in ftc(*words, "--port", "dhcp").out


def test_rules_that_a_monitor_cannot_enforce_are_the_policys_error():
    said = audit.of(store.decide())
    made = plan.make(said, [], store.cloud(), Scope("shop"))
    current = [Stored(str(n), c, "ACTIVE") for n, c in enumerate(made.create)]
    assert status.of_contracts(status.Census(current, []), []).status == "ACTIVE"
    current[0] = dataclasses.replace(
        current[0], status="ERROR", status_detail="no member can enforce mysql"
    )
    standing = status.of_contracts(status.Census(current, []), [])
    assert standing.status == "ERROR" and len(standing.uncovered) == 1
    assert "1 port cannot be enforced: no member can" in standing.status_detail
