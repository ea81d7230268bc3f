"""What operators rely on: the schema, the upgrade check, scale, a dead broker."""

import configparser
import functools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.api import test_alerts
from tests.api.cloud import body, eventually, path

FORMAT_1 = "f3b96d2a17c8"
# What FlowTap reads of Neutron's.
NEUTRON_TABLES = (
    *("ports", "portsecuritybindings", "ipallocations", "trunks", "tags"),
    *("subports", "ml2_port_bindings", "ml2_port_binding_levels", "agents"),
)


def run(lab, *argv):
    return lab.run(argv, capture_output=True, text=True, timeout=300, check=False)


def inside(lab, scenario, prefix=(), **arguments):
    script = Path(__file__).with_name("inside.py")
    config = lab.files.config("neutron")
    done = run(
        lab, *prefix, sys.executable, script, config, scenario, json.dumps(arguments)
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_models_and_migrations_agree(lab):
    assert inside(lab, "schema_differences") == []
    manage = ["neutron-db-manage", "--config-file", lab.files.config("neutron")]
    done = run(lab, *manage, "--subproject", "networking-flowtap", "check_migration")
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.fixture
def scratch(lab):
    """A database that shares the lab's ports, and the prefix of a command to use it."""
    settings = configparser.ConfigParser(interpolation=None)
    settings.read(lab.files.config("neutron"))
    url = settings["database"]["connection"].replace("/neutron?", "/scratch?")
    assert "/scratch?" in url
    lab.sql("CREATE DATABASE scratch CHARACTER SET utf8")
    # A foreign key cannot lead to a view.
    for table in ("standardattributes", "networks"):
        lab.sql(f"CREATE TABLE scratch.{table} LIKE {table}")
    lab.sql("INSERT INTO scratch.networks SELECT * FROM networks")
    for table in NEUTRON_TABLES:
        lab.sql(f"CREATE VIEW scratch.{table} AS SELECT * FROM neutron.{table}")
    yield "env", f"OS_DATABASE__CONNECTION={url}"
    lab.sql("DROP DATABASE scratch")


def migrate(lab, scratch, target):
    manage = ["neutron-db-manage", "--config-file", lab.files.config("neutron")]
    project = ["--subproject", "networking-flowtap"]
    done = run(lab, *scratch, *manage, *project, "upgrade", target)
    assert done.returncode == 0, done.stderr[-2000:]


def columns(lab):
    return dict(
        lab.sql(
            "SELECT table_name, GROUP_CONCAT(CONCAT('`', column_name, '`')) FROM"
            " information_schema.columns WHERE table_schema = 'scratch'"
            " AND table_name LIKE 'flowtap%' GROUP BY table_name"
        )
    )


def copy_order(pair):
    """A row's parent comes before it."""
    parents = "standardattributes flowtap_ports flowtap_monitors flowtap_members"
    parents = [*parents.split(), "flowtaps", "flowtap_policies"]
    return parents.index(pair[0]) if pair[0] in parents else len(parents)


def test_format_1_upgrades_whole(lab, demo, daemon, admin, nodes, scratch):
    def rows():
        return {
            table: sorted(lab.sql(f"SELECT {names} FROM scratch.{table}"), key=repr)
            for table, names in released.items()
        }

    member = test_alerts.Member(daemon, admin, nodes[0])
    member.post(about := member.watch(demo))
    admin("PUT", f"/ports/{about['port_id']}", {"port": {"device_id": "vm"}})
    policy = demo("POST", "/flowtap-policies", {"flowtap_policy": {"text": "p(1)"}})
    try:
        migrate(lab, scratch, FORMAT_1)
        released = columns(lab)
        copied = {"standardattributes": "*"} | released
        for table, names in sorted(copied.items(), key=copy_order):
            where = " WHERE member_id IS NOT NULL" * (table == "flowtap_alerts")
            into = f"({names})" * (names != "*")
            copy = f"SELECT {names} FROM {table}{where}"
            lab.sql(f"REPLACE INTO scratch.{table} {into} {copy}")
    finally:
        demo("DELETE", f"/flowtap-policies/{policy['flowtap_policy']['id']}")
    before = rows()
    assert all(before[t] for t in ("flowtap_alerts", "flowtap_policies", "flowtaps"))
    migrate(lab, scratch, "heads")
    assert rows() == before
    judged = lab.sql("SELECT port_id, device_id FROM scratch.flowtap_judged_ports")
    assert (about["port_id"], "vm") in judged


def test_a_server_without_its_tables_does_not_start(lab, scratch):
    migrate(lab, scratch, FORMAT_1)
    with pytest.raises(AssertionError, match=r"lacks the .*upgrade heads"):
        inside(lab, "schema_differences", scratch)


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


def test_queries_do_not_grow_with_what_is_stored(lab, demo, nodes, request):
    def store(name):
        book = {"owner": name, "sets": {"web": ["10.0.0.1"]}}
        for route, key, given in (
            ("/flowtap-policies", "flowtap_policy", {"name": name, "text": "p(1)"}),
            ("/flowtap-address-books", "flowtap_address_book", book),
        ):
            id = demo("POST", route, {key: given})[key]["id"]
            request.addfinalizer(functools.partial(demo, "DELETE", f"{route}/{id}"))

    node = nodes[0]
    untapped, dst, *sources = demo.ports(8)
    node.bind(dst, *sources)
    arguments = {"host": node.host, "address": node.address, "untapped": untapped}
    arguments["project_id"] = demo.project_id
    demo.tap(sources[0], dst, tags=["a"])
    store("first")
    few = inside(lab, "queries", port_ids=sources, **arguments)
    demo.taps(*(body(src, dst, tags=["a"]) for src in sources * 90))
    store("second")
    assert inside(lab, "queries", port_ids=sources, **arguments) == few
    last = "limit=2&page_reverse=true&sort_key=name&sort_dir=asc&name=first&name=second"
    page = demo("GET", f"/flowtap-policies?{last}")["flowtap_policies"]
    assert [each["name"] for each in page] == ["first", "second"]
    books = demo("GET", "/flowtap-address-books?owner=first&owner=second")
    assert [(b["sets"], b["status"]) for b in books["flowtap_address_books"]] == [
        ({"web": ["10.0.0.1"]}, "ACTIVE")
    ] * 2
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


@pytest.mark.slow
def test_a_member_out_of_vlan_ids_is_skipped(lab, demo, nodes):
    monitor = demo.monitor(delivery="vlan")
    members = [monitor.add(nodes[0]) for _ in range(3)]
    sources = demo.ports(3)
    lab.service("neutron-periodic").stop()  # Its sweep knows of the other 4,093 ids.
    try:
        first, second, third, later = inside(
            lab,
            "one_vlan_id",
            project_id=demo.project_id,
            sources=sources,
            monitor_id=monitor.id,
        )
        assert [len(member.assignments()) for member in members] == [1, 1, 1]
    finally:
        lab.service("neutron-periodic").start()
    assert [tap["vlan_id"] for tap in (first, second, third, later)] == [1, 1, None, 1]
    assert third["status"] == "ERROR" and "no VLAN id left" in third["status_detail"]
    assert later["status"] != "ERROR"


@pytest.mark.slow
def test_an_assignment_gives_its_project(lab, demo, admin, nodes):
    monitor = admin.monitor(shared=True)
    member = monitor.add(nodes[0]).id
    src, untapped = demo.ports(2)
    own = demo.tap(src, None, **monitor.aim)["vlan_id"]
    hidden = admin.tap(src, None, provider=True, **monitor.aim)["vlan_id"]
    questions = [(member, own, src), (member, hidden, src), (member, own, untapped)]
    projects = inside(lab, "projects_of", questions=questions)
    assert projects == [demo.project_id, admin.project_id, None]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_deleting_500_untapped_ports_sends_no_rpc(demo, admin, nodes, bus):
    node = nodes[0]
    src, dst = demo.ports(2)
    node.bind(src, dst)
    demo.tap(src, dst)
    eventually(lambda: node.casts_about(src))
    bound = {"binding:host_id": node.host, "device_owner": "compute:nova"}
    untapped = [id for _ in range(10) for id in admin.ports(50, **bound)]
    before = bus("heard", host=node.host)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda id: admin("DELETE", f"/ports/{id}"), untapped))
    admin.made.clear()
    admin("DELETE", f"/ports/{src}")  # Shows that the node would have heard.
    eventually(lambda: len(bus("heard", host=node.host)) > len(before))
    assert bus("heard", host=node.host) == [*before, [src]]


def test_a_broker_that_never_answers_holds_up_no_call(lab, demo, nodes):
    src, dst = demo.ports(2)
    nodes[0].bind(src, dst)
    tap = inside(lab, "create_and_delete", project_id=demo.project_id, src=src, dst=dst)
    assert tap["status"] == "BUILD"
    assert nodes[0].casts_about(src) == 0
    assert nodes[0].check_in() == {src: 2}
