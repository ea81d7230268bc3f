"""The policies in policies/ do what their comments say."""

import pytest

from ftc import policy
from ftc.compile import plan, tap, verdict
from ftc.compile.contract import Stored
from ftc.scope import Scope
from tests.unit.ftc.samples import POLICIES, SHOP

AMQP = "tcp; tp_dst = 5672; nw_dst = "
EXPECTED = {
    "public-waf": {
        (p, "waf", "tcp; tp_dst = 80", "redirect") for p in ("web1", "web2")
    },
    "forensics": {
        (p, "recorder", "", "forward")
        for p in ("web1", "web2", "billing", "db", "mq", "rogue", "bystander")
    },
    "database-guard": {("db", "sql-guard", "tcp; tp_dst = 3306", "redirect")},
    "message-queue": {
        (p, "mq-audit", AMQP + address, "forward")
        for p in ("web1", "billing")
        for address in ("10.0.0.5", "fd00::5")
    },
    "graded-response": {
        *((p, "ids", "", "forward") for p in ("billing", "rogue", "bystander")),
        ("web2", "ips", "", "redirect"),
        ("rogue", "honeypot", "tcp", "redirect"),
    },
}
FILES = [POLICIES / f"{name}.dl" for name in EXPECTED]


def decide(paths, facts):
    program = policy.from_sources(policy.read_files(paths))
    assert not program.warnings
    return verdict.decide(program, facts, Scope("shop").owners(program.policies, None))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_contracts(path):
    said = decide([path], SHOP)
    assert not (said.errors or said.warnings or said.uncovered)
    assert {
        (c.src_port_id, c.dst_port_id, c.flow, c.action) for c in said.contracts
    } == {
        (source, destination, tap.read_flow(flow), action)
        for source, destination, flow, action in EXPECTED[path.stem]
    }


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_losing_the_monitors_tags_deletes_no_contract(path):
    monitors = {row[1] for row in EXPECTED[path.stem]}
    tags = [row for row in SHOP["flowtap:port_tags"] if row[1] not in monitors]
    made = decide([path], SHOP).contracts
    existing = [Stored(str(n), each, "ACTIVE") for n, each in enumerate(made)]
    facts = {**SHOP, "flowtap:port_tags": tags}
    changes = plan.make(decide([path], facts), existing, facts, Scope("shop"))
    assert not changes.deletions
    assert {c.src_port_id for c in made} <= {u.port_id for u in changes.uncovered}


def test_all_five_work_together():
    made = plan.make(decide(FILES, SHOP), [], SHOP, Scope("shop"))
    assert not made.uncovered
    assert len(made.create) == sum(map(len, EXPECTED.values()))
