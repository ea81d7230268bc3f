"""Upgrade a running cloud from the last release, in the order that the manual gives."""

import configparser
import json
import subprocess
import sys
import types
from pathlib import Path

import pytest

from flowtap.lab import schema
from flowtap.lab.options import Options
from tests.api.cloud import report
from tests.harness import scenarios, traffic
from tests.harness.frames import udp
from tests.harness.guest import check
from tests.harness.monitors import Monitor
from tests.harness.sensor import VACANT
from tests.harness.tenant import Tenant
from tests.harness.waiting import eventually

RELEASE = "adab48e5069ee3987f8e3dd4f486d5311766339b"
SERVERS = "neutron-api", "neutron-rpc", "neutron-periodic", "ftc"
RESOURCES = "flowtaps", "flowtap-monitors", "flowtap-policies"
POLICY = """\
execute[flowtap:tap(p, "{sensor}", "udp; tp_dst = 5002", "forward")] :-
    flowtap:port_tags(p, "watched")
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A directory from which Python loads the last release, entry points included."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", RELEASE], cwd=root, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout has no commit {RELEASE}")
    tree = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
    setup = configparser.ConfigParser(interpolation=None)
    setup.read(tree / "setup.cfg")
    (info := tree / "networking_flowtap-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: networking-flowtap\nVersion: 1\n")
    groups = setup["options.entry_points"].items()
    (info / "entry_points.txt").write_text("".join(f"[{g}]{e}\n" for g, e in groups))
    return tree


@pytest.fixture
def old_cloud(release, make_lab, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(release))
    lab = make_lab(Options(nodes=2))
    tenant = Tenant(lab)
    net, quarters = tenant.network(ipv6=False), tenant.network(ipv6=False)
    specs = {"web": (net, 1), "peer": (net, 2), "late": (net, 1)}
    specs |= {name: (quarters, 2, {"fixed_ips": []}) for name in ("sensor", "wall")}
    guests = dict(zip(specs, tenant.vms(**specs), strict=True))
    yield types.SimpleNamespace(lab=lab, tenant=tenant, **guests)
    for policy in tenant.client.policies():
        tenant.client.delete_policy(policy)
    tenant.close()


def upgrade_servers(lab):
    schema.migrate(lab.service("mariadb"), "networking-flowtap")
    for name in SERVERS:
        lab.service(name).stop()
    for name in SERVERS:
        lab.service(name).start()


def upgrade_agents(lab):
    for node in (1, 2):
        lab.service("agent", node).stop()
        lab.service("agent", node).start()


@pytest.mark.slow
def test_a_cloud_of_the_last_release_upgrades_whole(
    old_cloud, release, monkeypatch, tmp_path
):
    lab, web, peer, late, sensor, wall = (
        getattr(old_cloud, name)
        for name in ("lab", "web", "peer", "late", "sensor", "wall")
    )
    api = old_cloud.tenant.api

    def old(*argv):
        command = ["env", f"PYTHONPATH={release}", *argv]
        done = lab.run(command, user="demo", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def flowtap(words, *more):
        return old("openstack", "flowtap", *words.split(), *more)

    def stored():
        return {
            path: sorted(api.get(f"/{path}").json()[path.replace("-", "_")], key=str)
            for path in RESOURCES
        }

    def assert_active(count):
        found = stored()
        statuses = [each["status"] for each in found["flowtaps"]]
        assert statuses == ["ACTIVE"] * count, found["flowtaps"]
        assert found["flowtap-policies"][0]["status"] == "ACTIVE"

    def assert_enforced():
        for port in (5001, 5002):
            check(peer, udp(peer, web, port), [web, sensor])
        check(peer, udp(peer, web, 5003), [web], [sensor])
        wall.on_tagged = None
        check(peer, udp(peer, web, 5000), misses=[web])
        wall.hand_back()
        traffic.until_it_passes(peer, web, 5000)

    where = old(sys.executable, "-Pc", "import flowtap; print(flowtap.__file__)")
    assert where.startswith(str(release))
    assert lab.sql(
        "SELECT 1 FROM alembic_version_flowtap WHERE version_num LIKE 'f3b%'"
    )
    wall.hand_back()
    ends = f"--src {web.port_id}"
    flowtap("monitor create walls --mode inline")
    flowtap(f"monitor member add walls --port {wall.port_id}")
    flowtap(f"create {ends} --monitor walls --wait --flow", "udp; tp_dst = 5000")
    copy = f"--dst {sensor.port_id} --wait --flow"
    flowtap(f"create {ends} {copy}", "udp; tp_dst = 5001")
    (tmp_path / "p.dl").write_text(POLICY.format(sensor=sensor.port_id))
    api.set_tags(api.get_port(web.port_id), ["watched"])
    flowtap(f"policy create --file {tmp_path / 'p.dl'}")
    eventually(lambda: assert_active(3))
    assert_enforced()
    before = stored()

    # The servers, while the agents stay as they are.
    monkeypatch.undo()
    with traffic.stream(peer, web, rate=20) as sent:
        upgrade_servers(lab)
        eventually(lambda: assert_active(3))
    assert traffic.missing(sent, web) == 0
    assert lab.sql("SHOW TABLES LIKE 'flowtap_judged_ports'")
    for path, items in stored().items():
        for was in before[path]:
            [now] = [each for each in items if each["id"] == was["id"]]
            kept = was.keys() - {"revision_number", "updated_at"}
            assert {k: now[k] for k in kept} == {k: was[k] for k in kept}
    assert_enforced()

    # The old clients and agents carry out new orders.
    flowtap(f"create --src {late.port_id} {copy}", "udp; tp_dst = 5001")
    api.set_tags(api.get_port(late.port_id), ["watched"])
    eventually(lambda: assert_active(5))
    for port in (5001, 5002):
        check(peer, udp(peer, late, port), [late, sensor])
    assert len(json.loads(flowtap("list -f json"))) == 5
    (tmp_path / "q.dl").write_text(POLICY.format(sensor=sensor.port_id))
    old("ftc", "apply", "--wait", str(tmp_path / "q.dl"))
    assert_active(7)
    old("ftc", "destroy", "--name", "q")

    tenant = old_cloud.tenant
    outside = Monitor(tenant, mode="passive")
    tenant.client.create_member(outside.monitor_id, remote=f"gre:{VACANT}")
    export = outside.watch(late, wait=False)
    tenant.wait(export, "ERROR", "cannot export")

    upgrade_agents(lab)
    tenant.wait(export, "DOWN", "does not answer")
    outside.close()
    eventually(lambda: assert_active(5))
    assert_enforced()


@pytest.mark.slow
def test_stored_rules_move_into_the_switch(old_cloud, monkeypatch):
    lab, client = old_cloud.lab, old_cloud.tenant.client
    web, peer, late, wall = (
        old_cloud.web,
        old_cloud.peer,
        old_cloud.late,
        old_cloud.wall,
    )
    scenarios.introduce(web, [peer, late])
    wall.hand_back()
    monitor = client.create_monitor(name="walls", mode="inline")
    member = client.create_member(monitor, port_id=wall.port_id)
    path = f"/flowtap-monitors/{monitor.id}/members/{member.id}"

    def loaded(**expected):
        """As the member's daemon, but the member passes everything."""
        api = old_cloud.tenant.admin
        given = api.get(f"{path}/assignments").json()["assignments"]
        assert api.put(f"{path}/report", json=report(loaded=given)).ok
        found = list(client.flowtaps(src_port_id=web.port_id, status="ACTIVE"))
        assert [{k: each[k] for k in expected} for each in found] == [expected]
        assert [each["rules"] for each in given] == [[found[0].rules]]
        return found[0]

    client.create_policy(
        text=f'service("web", "{web.port_id}") service("peer", "{peer.port_id}")\n'
        'execute[flowtap:protect("web", "walls")]\n'
        'may_connect("peer", "web", "udp", 5000)'
    )
    before = eventually(loaded)
    monkeypatch.undo()
    upgrade_servers(lab)
    assert eventually(lambda: loaded(id=before.id, offload=True)).rules == before.rules
    wall.on_tagged = None
    check(peer, udp(peer, web, 5000), misses=[web])  # An old agent redirects all.

    upgrade_agents(lab)
    eventually(lambda: check(peer, udp(peer, web, 5000), [web], [wall]))
    wall.hand_back()
    check(late, udp(late, web, 5000), misses=[web, wall])
