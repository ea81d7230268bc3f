"""``flowtap:isolate``, and the address book that a policy's rules refer to."""

import dataclasses
import json

import pytest

from flowtap.model import limits
from ftc import policy
from ftc.compile import audit, plan
from ftc.compile.books import BookChange, StoredBook
from ftc.language.diagnostics import PolicyError
from ftc.scope import Scope
from tests.unit.ftc import store
from tests.unit.ftc.store import in_force, saved

PORTS = {"web": "10.0.0.5", "api": "10.0.0.6", "db": "10.0.0.7"}
RULES = """
service(tag, port) :- flowtap:port_tags(port, tag)
may_connect("web", "api", "http", 80)
may_connect("api", "db", "tcp", 3306)
"""
TEXT = RULES + "execute[flowtap:isolate(name)] :- service(name, _)\n"


def decide(text=TEXT, **more):
    return store.decide(
        text, store.cloud(PORTS | more, {"web2": "web"} if more else {})
    )


def planned(said, contracts=(), books=()):
    facts = store.cloud(PORTS | {"web2": "10.0.0.9"})
    return plan.make(said, contracts, facts, Scope("shop"), books)


def test_each_port_gets_its_connections_and_no_address():
    said = decide()
    assert not (said.warnings or policy.from_text(TEXT).warnings)
    assert {(c.action, c.destination) for c in said.contracts} == {("isolate", "")}
    assert json.loads(next(c.rules for c in said.contracts if c.name == "api")) == {
        "version": 1,
        "service": "api",
        "resolvers": ["10.0.0.2"],
        "connections": [
            {"direction": "in", "peer": "web", "port": 80, "protocol": "tcp"},
            {"direction": "out", "peer": "db", "port": 3306, "protocol": "tcp"},
        ],
    }
    assert said.books == {"store": {name: (ip,) for name, ip in PORTS.items()}}


def test_a_new_replica_is_one_contract_and_one_set():
    changes = planned(decide(web2="10.0.0.9"), *in_force(decide()))
    assert [c.src_port_id for c in changes.create] == ["web2"] and not changes.updates
    assert [book.first() for book in changes.books] == [
        {"web": ("10.0.0.5", "10.0.0.9")}
    ]
    assert not planned(decide(), *in_force(decide())).pending


def test_a_set_that_goes_keeps_what_no_other_wants_until_the_end():
    old = StoredBook("b", "shop", "store", {"a": ("10.0.0.1", "10.0.0.2"), "b": ()})
    change = BookChange("shop", "store", old, {"b": ("10.0.0.1",)})
    assert change.first() == {"a": ("10.0.0.2",), "b": ("10.0.0.1",)}


def test_the_book_goes_with_the_last_contract_that_needs_it():
    contracts, books = in_force(decide())
    nothing = dataclasses.replace(decide(), contracts=())
    assert [book.new for book in planned(nothing, contracts, books).books] == [None]
    stranded = tuple(each.as_uncovered() for each in contracts)
    kept = planned(dataclasses.replace(nothing, stranded=stranded), contracts, books)
    assert len(kept.held) == 3 and not kept.books


@pytest.mark.parametrize(
    ("attributes", "kinds"),
    [
        ("", [("redirect", True)]),
        ("offload = false", [("isolate", False), ("redirect", False)]),
    ],
)
def test_protect_isolates_too_unless_told_not_to(attributes, kinds):
    text = TEXT + f'execute[flowtap:protect("api", "guard", "{attributes}")]'
    ours = (c for c in decide(text).contracts if c.src_port_id == "api")
    assert sorted((c.action, c.offload) for c in ours) == kinds


def test_audit_mode_blocks_nothing_and_shows_a_monitor_everything():
    said = audit.of(decide(TEXT + 'execute[flowtap:protect("api", "guard")]'))
    assert {
        (c.failure_mode, c.offload, json.loads(c.rules)["mode"]) for c in said.contracts
    } == {("open", False, "audit")}


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ('may_request("web", "api", "GET /")', "only a monitor reads requests"),
        ('execute[flowtap:isolate("web", "unseen = finish")]', "no attribute"),
        ('execute[flowtap:tap("web", "db", "", "isolate")]', "action cannot be"),
    ],
)
def test_what_the_switch_cannot_do_is_refused(more, words):
    text = RULES + 'execute[flowtap:isolate("api", "")]\n' + more
    with pytest.raises(PolicyError, match=words):
        decide(text)


def test_a_misspelt_service_does_not_lift_the_isolation(ftc):
    facts, text = (
        store.cloud(PORTS),
        TEXT.replace("service(name, _)", 'service(name, "x")'),
    )
    files = {"store.dl": text, "f.json": saved(decide(), facts)}
    result = ftc("plan", "store.dl", "--facts", "f.json", files=files)
    assert "3 ports would lose a redirect or an isolation" in result.err


@pytest.mark.parametrize("action", ["isolate(name)", 'protect(name, "guard")'])
def test_a_server_may_have_a_thousand_client_services(action):
    clients = {f"c{n}": f"10.1.{n // 250}.{n % 250}" for n in range(1000)}
    text = f"""
        service(tag, port) :- flowtap:port_tags(port, tag)
        may_connect(name, "db", "mysql", 3306) :-
            service(name, _), not equal(name, "db")
        execute[flowtap:{action}] :- service(name, _)
    """
    said = store.decide(text, store.cloud(clients | {"db": "10.0.0.7"}))
    sizes = sorted(len(contract.rules) for contract in said.contracts)
    assert len(sizes) == 1001 and sizes[-2] < 300 and sizes[-1] < limits.RULES_BYTES


def test_plan_says_what_to_do_about_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "BOOK_ADDRESSES", 2)
    with pytest.raises(PolicyError, match="3 addresses, over the limit of 2") as error:
        decide()
    assert "split the policy" in error.value.errors[0].hint
