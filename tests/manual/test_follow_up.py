"""The commands of the guides to capturing and to alerts print what they say."""

import contextlib
import json
import subprocess

import pytest

from flowtap.lab import layout, monitor
from tests.harness.monitors import Monitor
from tests.harness.sinks import rsyslog
from tests.harness.tenant import Tenant
from tests.harness.waiting import eventually
from tests.manual.test_tutorial import shows
from tests.monitor.traffic import IPS_RULES

PAGE = "how-to/follow-up.rst"


@pytest.fixture(scope="module")
def shop(lab):
    """Two VMs of demo's, and a shared Suricata."""
    with contextlib.ExitStack() as undo:
        admin, demo = (
            undo.enter_context(contextlib.closing(Tenant(lab, user)))
            for user in ("admin", "demo")
        )
        (demo.member,) = admin.vms(member=(admin.network(ipv6=False), 1))
        demo.ids = Monitor(admin, mode="passive", shared=True, name="ids")
        undo.callback(demo.ids.close)
        daemon = monitor.start(
            lab,
            demo.member.vm,
            demo.ids.monitor_id,
            "suricata",
            suricata_rules=[IPS_RULES],
        )
        undo.callback(daemon.remove)
        demo.ids.members["daemon"] = daemon.member_id
        net = demo.network(ipv6=False)
        demo.web, demo.peer = demo.vms(web=(net, 1), peer=(net, 2))
        demo.api.update_port(demo.web.port_id, name="web-1")
        undo.callback(demo.delete_contracts)
        yield demo
        for alert in demo.client.alerts():
            demo.client.delete_alert(alert)


@pytest.fixture
def run(lab, tmp_path):
    def one(step, **meant):
        command = step.command
        for written, real in meant.items():
            command = command.replace(written, real)
        argv = ["bash", "-o", "pipefail", "-c", f"({command}) 2>&1"]
        done = lab.run(argv, "demo", cwd=tmp_path)
        assert not done.returncode and shows(done.stdout, step.output), done.stdout
        return done.stdout

    return one


@pytest.mark.slow
def test_capturing(shop, steps, run):
    with shop.peer.vm.popen(["ping", "-qi0.2", shop.web.ip]) as pinging:
        try:
            for step in steps("how-to/capture.rst"):
                run(step)
        finally:
            pinging.kill()
    assert [
        bool(each.expires_at)
        for each in shop.client.flowtaps(src_port_id=shop.web.port_id)
    ] == [True]
    shop.delete_contracts()


def test_an_attack_is_followed_once_and_is_in_the_logs(lab, shop, steps, run):
    web, peer = shop.web, shop.peer
    for guest in (web, peer):
        shop.ids.watch(guest, shop)
    (step,) = steps(PAGE, "Watching alerts")
    argv = [layout.SCRIPTS / "openstack", *step.command.split()[1:], "-f", "json"]
    serve = [
        "socat",
        "TCP-LISTEN:80,fork,reuseaddr",
        "SYSTEM:echo HTTP/1.0 200 OK; echo",
    ]
    attack = ["curl", "-s", "--retry", "9", "--retry-connrefused", "-A", "sqlmap"]
    with contextlib.ExitStack() as undo:
        following = undo.enter_context(lab.popen(argv, "demo", stdout=subprocess.PIPE))
        undo.callback(following.kill)
        undo.callback(undo.enter_context(web.vm.popen(serve)).kill)
        peer.vm.run([*attack, f"http://{web.ip}/login"])
        next(
            line
            for line in following.stdout
            if "GET /login" in json.loads(line)["Request"]
        )

    def told_by_both():
        (alert,) = shop.client.alerts(src_ip=peer.ip, port_id=web.port_id)
        assert {alert.port_id, alert.peer_port_id} == {web.port_id, peer.port_id}
        assert alert.count == 1

    eventually(told_by_both)
    for step in steps(PAGE, "Reading the logs"):
        eventually(lambda step=step: run(step), 30)
    assert not list(Tenant(lab, "alt-demo").client.logs(shop.ids.monitor_id))
    paged = list(
        shop.client.logs(shop.ids.monitor_id, limit=1, where={"http.url": "/login"})
    )
    assert len({json.dumps(each) for each in paged}) == len(paged) > 1
    argv = [layout.SCRIPTS / "ftc", "suggest", "--monitor", "ids"]
    assert '"GET /login"' in lab.run(argv, "demo", check=True).stdout


@pytest.mark.slow
def test_sending_them_on(shop, steps, run, tmp_path):
    host = shop.member.vm
    route = host.check(["ip", "-j", "route", "get", layout.CONTROL_ADDRESS])
    with rsyslog(host, tmp_path):
        for step in steps(PAGE, "Sending them on"):
            run(step, **{"siem.example.com": json.loads(route)[0]["prefsrc"]})


def test_undoing_a_change_of_policy(shop, steps, run):
    client = shop.client
    policy = client.create_policy(name="shop", text="p(1)\n")
    try:
        client.update_policy(policy, description="no version")
        client.update_policy(policy, text="p(2)\n", mode="audit")
        history, _ = map(run, steps(PAGE, "Undoing a change of policy"))
        assert "-p(1)" in history and "+p(2)" in history
        now = client.get_policy(policy)
        assert (now.text, now.mode) == ("p(1)\n", "enforce")
        assert [each["version"] for each in client.policy_history(policy)] == [1, 2, 3]
    finally:
        client.delete_policy(policy)
