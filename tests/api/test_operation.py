"""What operators rely on: the schema, the upgrade check, scale, a dead broker."""

import json
import sys
from pathlib import Path

from tests.api.cloud import body, path


def run(lab, *argv):
    return lab.run(argv, capture_output=True, text=True, timeout=300, check=False)


def inside(lab, scenario, **arguments):
    script = Path(__file__).with_name("inside.py")
    config = lab.files.config("neutron")
    done = run(lab, sys.executable, script, config, scenario, json.dumps(arguments))
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_models_and_migrations_agree(lab):
    assert inside(lab, "schema_differences") == []
    manage = ["neutron-db-manage", "--config-file", lab.files.config("neutron")]
    done = run(lab, *manage, "--subproject", "networking-flowtap", "check_migration")
    assert done.returncode == 0, done.stderr[-2000:]


def test_the_upgrade_check_names_what_would_break(lab, demo, nodes):
    tap = demo.tap(*demo.ports(2))
    lab.sql("UPDATE flowtaps SET flow = 'gone=1' WHERE id = %s", [tap["id"]])
    nodes[0].set_extensions("qos")
    config = lab.files.config("neutron")
    done = run(
        lab, "neutron-status", "--config-file", config, "upgrade", "check", "--json"
    )
    checks = json.loads(done.stdout[done.stdout.index("{") :])["checks"]
    checks = {check["check"]: check for check in checks}
    assert checks["FlowTap schema"]["result"] == 0
    assert checks["FlowTap back end"]["result"] == 0
    assert checks["FlowTap filters"]["result"] == 2
    assert tap["id"] in checks["FlowTap filters"]["details"]
    assert nodes[0].host in checks["FlowTap agents"]["details"]
    assert nodes[1].host not in checks["FlowTap agents"]["details"]


def test_queries_do_not_grow_with_contracts(lab, demo, nodes):
    node = nodes[0]
    untapped, dst, *sources = demo.ports(8)
    node.bind(dst, *sources)
    arguments = {"host": node.host, "address": node.address, "untapped": untapped}
    demo.tap(sources[0], dst, tags=["a"])
    few = inside(lab, "queries", port_ids=sources, **arguments)
    demo.taps(*(body(src, dst, tags=["a"]) for src in sources * 90))
    assert inside(lab, "queries", port_ids=sources, **arguments) == few
    assert few["untapped"] == 1
    assert max(few.values()) <= 7


def test_only_needed_vlan_ids_count_against_the_limit(lab, demo, nodes):
    a, b, c, d, dst = demo.ports(5)
    nodes[0].bind(a)  # Its node never reports, so its unused channel lingers.
    demo("DELETE", path(demo.tap(a, dst, delivery="vlan")))
    demo.edit(demo.tap(b, dst, delivery="vlan"), delivery="plain")
    first, second, third = inside(
        lab, "two_vlan_ids", project_id=demo.project_id, sources=[c, d, a], dst=dst
    )
    assert (first["vlan_id"], second["vlan_id"]) == (1, 2)
    assert "limit of 2 tagged sources" in third


def test_a_broker_that_never_answers_holds_up_no_call(lab, demo, nodes):
    src, dst = demo.ports(2)
    nodes[0].bind(src, dst)
    tap = inside(lab, "create_and_delete", project_id=demo.project_id, src=src, dst=dst)
    assert tap["status"] == "BUILD"
    assert nodes[0].casts_about(src) == 0
    assert nodes[0].check_in() == {src: 2}
