"""Contracts whose destination is a monitor."""

import pickle

import pytest

from ftc import policy
from ftc.compile import plan, verdict
from ftc.compile.contract import Contract, Stored
from ftc.facts import snapshot
from ftc.scope import Scope
from ftc.serve import notifications
from ftc.stored import confined
from tests.unit.ftc.samples import POLICIES, SHOP

FACTS = {
    **SHOP,
    "flowtap:monitors": [*SHOP["flowtap:monitors"], ("theirs", "x", "other", "False")],
}
EVERYWHERE = Scope(None, admin=True)


def make(arguments, existing=(), scope=EVERYWHERE):
    program = policy.from_text(f"execute[flowtap:tap({arguments})]", admin=True)
    said = verdict.decide(program, FACTS, {"policy": "p"})
    return plan.make(said, existing, FACTS, scope)


@pytest.mark.parametrize(
    ("monitor", "action", "delivery"),
    [
        ("cloud-ids", "forward", "vlan"),
        ("cloud-waf", "redirect", "vlan"),
        ("own-ids", "forward", "mac-rewrite"),
    ],
)
def test_the_monitor_sets_the_delivery(monitor, action, delivery):
    arguments = f'"db", "{monitor}", "", "{action}"'
    wanted = Contract(
        "p", "db", "", action=action, delivery=delivery, monitor_id=monitor
    )
    assert make(arguments).create == [wanted]
    assert make(f'{arguments}, "delivery = {delivery}"').create == [wanted]
    assert not make(arguments, [Stored("1", wanted, "ACTIVE")]).pending


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ('"db", "cloud-ids", "", "redirect"', "is passive, so it takes no redirect"),
        ('"db", "cloud-waf", "", "forward"', "is inline, so it takes no forward"),
        ('"db", "cloud-ids", "", "forward", "delivery = plain"', "the delivery vlan"),
        ('"db", "theirs", "", "forward"', "another project's, and not shared"),
        ('"db", "x", "", "forward"', "a monitor's name, not its id"),
        ('"own-ids", "cloud-ids", "", "forward"', "only a port can be watched"),
    ],
)
def test_refusals(arguments, words):
    made = make(arguments)
    assert not made.pending
    assert words in made.uncovered[0].reason


def test_a_provider_contract_belongs_to_its_monitors_project():
    made = make('"db", "theirs", "", "forward", "provider = true"')
    assert made.project_of(made.create[0]) == "other"
    made = make('"db", "cloud-ids", "", "forward"')
    assert made.project_of(made.create[0]) == "shop"


def test_another_monitor_is_another_contract():
    (old,) = make('"db", "own-ids", "", "forward"').create
    made = make('"db", "cloud-ids", "", "forward"', [Stored("1", old, "ACTIVE")])
    assert (len(made.create), made.update, len(made.delete)) == (1, [], 1)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("shared-ids", ["+ forward billing-name (billing) -> monitor ids (cloud-ids)"]),
        (
            "shared-waf",
            [
                f"+ redirect {port}-name ({port}) -> monitor waf (cloud-waf)"
                for port in ("web1", "web2")
            ],
        ),
    ],
)
def test_examples(ftc, name, lines):
    path = POLICIES / f"{name}.dl"
    shown = ftc("plan", path, facts=SHOP)
    assert [line for line in shown.out.splitlines() if line[0] in "+!"] == lines
    gone = ftc("plan", path, facts={**SHOP, "flowtap:monitors": []})
    assert gone.status == 3
    assert "has no destination" in gone.out


def test_a_snapshot_keeps_the_monitor(tmp_path):
    (contract,) = make('"db", "cloud-ids", "", "forward"').create
    stored = [Stored("1", contract, "ACTIVE")]
    path = tmp_path / "facts.json"
    path.write_text(snapshot.dumps(snapshot.Snapshot(FACTS, EVERYWHERE, stored)))
    assert snapshot.read(path).contracts == stored


def test_audit_never_creates_a_redirect_to_an_inline_monitor():
    program = policy.from_text((POLICIES / "shared-waf.dl").read_text())
    said = confined.decide(pickle.dumps(program), SHOP, "p", "audit")
    assert not said.contracts
    assert [each.port_id for each in said.uncovered] == ["web1", "web2"]


@pytest.mark.parametrize("shared", [True, False])
def test_only_a_shared_monitor_wakes_every_project(shared):
    event = "flowtap_monitor.create.end"
    payload = {"flowtap_monitor": {"project_id": "ops", "shared": shared}}
    assert notifications.concerns_all(event, payload) is shared
    assert not notifications.concerns_all("flowtap_monitor.create.start", payload)
    assert notifications.projects_in(event, payload, str) == {"ops"}
