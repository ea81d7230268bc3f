"""Linking stored policies, reading notifications, and the status that results."""

import pickle

import pytest

from ftc.compile.contract import Contract, Stored, Uncovered
from ftc.serve import status
from ftc.serve.notifications import projects_in
from ftc.stored import confined
from ftc.stored import policies as stored

TAP = 'execute[flowtap:tap(x, "ids", "", "redirect", "failure_mode = open")] :- '


def test_a_policy_reads_the_tables_of_others_and_none_of_their_actions():
    others = {
        "b.1": f'p(x) :- c_c:p(x) error("b") execute[nova:stop("x")] {TAP} q(x) q("q")',
        "c-c": "name: other\nrules:\n- rule: p(x) :- a:mine(x)\n",
        "unused": "(",
    }
    compiled = confined.compile_("a", TAP + 'b.1:p(x) mine("web")', others)
    assert compiled.consulted == {"a", "b.1", "c_c"}
    said = confined.decide(compiled.program, {}, "id", "enforce")
    [contract] = said.contracts
    assert (contract.owner, contract.src_port_id) == ("id", "web")
    assert said.errors == said.not_executed == ()
    [audited] = confined.decide(compiled.program, {}, "id", "audit").contracts
    changes = {"action": "forward", "failure_mode": "closed"}
    assert audited.changes_from(contract) == changes


@pytest.mark.parametrize(
    ("others", "words"),
    [
        ({}, "no policy 'b'"),
        ({"b": "q(1)"}, "'b' defines no table 'p'"),
        ({"b": "p(x) :- c:p(x)"}, "'b', line 1, column 9: the project has no policy"),
        ({"b": "p(x) :- flowtap:port_hosts(x, y)"}, "for admins"),
    ],
)
def test_what_is_missing_is_never_an_empty_table(others, words):
    compiled = confined.compile_("a", TAP + "b:p(x)", others)
    said = " ".join(each.in_one_line() for each in compiled.error.errors)
    assert words in said and "b" in compiled.consulted


@pytest.mark.parametrize("name", ["", "/", "x.yaml", "nova", "a b"])
def test_any_name_will_do(name):
    compiled = confined.compile_(name, "p(1)", {"_unnamed_": "q(1)"})
    assert pickle.loads(compiled.program).defined("p")


@pytest.mark.parametrize(
    ("event", "payload", "projects"),
    [
        ("tag.update.end", {"obj_resource": "ports", "obj_resource_id": "p"}, {"P"}),
        ("tag.update.start", {"obj_resource": "ports", "obj_resource_id": "p"}, set()),
        ("tag.create.end", {"obj_resource": "routers", "obj_resource_id": "p"}, set()),
        ("port.create.end", {"ports": [{"project_id": p} for p in "ab"]}, {"a", "b"}),
        ("network.delete.end", {"id": "n", "network": {"tenant_id": "a"}}, {"a"}),
        ("flowtap.status.update", {"flowtap": {"project_id": "a"}}, {"a"}),
        ("flowtap_policy.status.update", {"p": {"project_id": "a"}}, set()),
    ],
)
def test_whose_notification_it_is(event, payload, projects):
    assert projects_in(event, payload, str.upper) == projects


@pytest.mark.parametrize(
    ("state", "running", "expected"),
    [
        ("ACTIVE", True, "ACTIVE"),
        ("BUILD", True, "BUILD"),
        ("DOWN", False, "ACTIVE"),
        ("DOWN", True, "DEGRADED"),
        ("ERROR", False, "DEGRADED"),
    ],
)
def test_status_follows_the_contracts(state, running, expected):
    contract = Stored("c", Contract("o", "web", "ids"), state)
    census = status.Census([Stored("old", contract.contract, "ERROR")], ())
    census.renew(["web"], [contract], {"web"} if running else ())
    refused = [contract.as_uncovered()] if contract.idle else []
    standing = status.of_contracts(census, refused)
    assert standing.status == expected
    assert bool(standing.uncovered) == (expected == "DEGRADED")


def test_a_status_always_fits_the_api():
    refused = [Uncovered(f"p{i}", "x" * 2000) for i in range(1001)]
    standing = status.of_contracts(status.Census([], ()), refused, ["y" * 5000])
    assert standing.status_detail.startswith("1,001 ports uncovered")
    assert len(standing.status_detail) == stored.DETAIL_CHARACTERS
    assert len(standing.uncovered) == stored.UNCOVERED_PORTS
    assert len(standing.uncovered[0]["reason"]) == stored.REASON_CHARACTERS
