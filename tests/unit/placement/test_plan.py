"""What ``ftc plan`` makes of a snapshot's load."""

import json

import pytest

from ftc.cli import main
from ftc.compile.contract import Contract, as_json, rules_text, stored_of, unix_time
from ftc.facts import snapshot
from ftc.placement.pool import Pool
from ftc.scope import Scope
from tests.unit.ftc.samples import POLICIES, SHOP

NOW = "2026-01-01T12:00:00Z"
RATES = {"web1": 600, "web2": 300, "db": 120}
FACTS = {**SHOP, "flowtap:port_tags": [(port, "watched") for port in RATES]}
RULES = rules_text({"version": 1, "service": "db"})


def member(number, ports, **load):
    total = sum(ports.values())
    load |= {"cpu": min(total / 1000, 1), "packets_per_second": total, "ports": ports}
    return {
        "id": f"m{number}",
        "name": f"ids-{number}",
        "host": f"node{number}",
        "weight": 1,
        "admin_state_up": True,
        "health": "UP",
        "load": {**load, "drops_per_second": max(total - 1000, 0), "reported_at": NOW},
    }


def contract(port, owner="shared-ids", member_id=None, **attributes):
    made = Contract(
        owner, port, "", delivery="vlan", monitor_id="cloud-ids", **attributes
    )
    return {
        **as_json(made.attributes()),
        "id": f"{owner}-{port}",
        "status": "ACTIVE",
        "member_id": member_id,
        "updated_at": "2026-01-01T11:00:00Z",
    }


def pool(*more, **load):
    members = [member(1, RATES, capabilities=["connection"]), member(2, {}, **load)]
    contracts = [*map(contract, RATES), *more]
    return Pool("cloud-ids", members, contracts, dict.fromkeys(RATES, "node1"))


@pytest.fixture
def plan(tmp_path, capsys):
    def run(pool, *argv, admin=True, edit=str):
        owned = list(map(stored_of, pool.contracts))
        taken = snapshot.Snapshot(
            FACTS, Scope("shop", admin), owned, [pool], unix_time(NOW)
        )
        path = tmp_path / "facts.json"
        path.write_text(edit(snapshot.dumps(taken)))
        policy = POLICIES / "shared-ids.dl"
        status = main(["plan", str(policy), "--facts", str(path), *argv])
        return status, "".join(capsys.readouterr())

    return run


def test_it_says_why(plan):
    assert plan(pool()) == (
        2,
        "No changes for shared-ids: 3 unchanged.\n"
        "> move db-name (db) within monitor ids (cloud-ids)\n"
        "    from: its node's member\n"
        "    to: ids-2 on node2\n"
        "    why: ids-1 on node1 is at 102% of its 1,000 packets/s, and drops 20 a "
        "second; this takes off 120 packets/s\n"
        "Placement: 1 port to move.\n",
    )
    (move,) = json.loads(plan(pool(), "-f", "json")[1])["moves"]
    assert (move["port_id"], move["after"]) == ("db", {"member_id": "m2", "slices": []})


def test_only_for_an_admin_who_wants_it(plan):
    nothing = (0, "No changes for shared-ids: 3 unchanged.\n")
    assert plan(pool(), admin=False) == plan(pool(), "--no-placement") == nothing


def test_a_port_with_another_owners_contract_stays(plan):
    assert "> move web2-name" in plan(pool(contract("db", "other")))[1]


def test_ports_that_are_settling_are_named_as_the_cause(plan):
    status, shown = plan(pool(), "--settle-time", "4000")
    assert status == 0
    assert "stays at 102% of its 1,000 packets/s: its ports are settling" in shown


def test_a_damaged_snapshot_is_refused(plan):
    status, shown = plan(pool(), edit=lambda text: text.replace("reported_at", "x"))
    assert status == 1
    assert "a row of 'ftc:placement' is damaged" in shown


def test_a_port_with_rules_never_moves():
    guarded = contract("db", "guard", rules=RULES)
    assert [port.id for port in pool(guarded).ports(lambda _: True)] == ["web1", "web2"]


def test_the_ports_of_remote_members_stay():
    sensor = member(1, {}) | {"remote": "gre:192.0.2.7", "host": None, "load": None}
    remote = Pool("cloud-ids", [sensor], [contract("db", member_id="m1")], {})
    assert pool().ports(lambda _: True) and not remote.ports(lambda _: True)
