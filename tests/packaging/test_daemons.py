"""Each daemon does its job from a wheel and from a git URL, with only its own extra."""

import contextlib
import socket
import sys
import types
import uuid
from pathlib import Path

import pytest

from flowtap.client.api import Client
from flowtap.lab import layout, monitor
from flowtap.lab.edge import plan
from flowtap.lab.edge.frontier import Frontier
from flowtap.lab.lab import Lab
from flowtap.pods.cni import plugin
from tests.harness import scenarios
from tests.harness.edge_probes import Probe, Prober, set_mode
from tests.harness.frames import syn, udp
from tests.harness.guest import Trial, check
from tests.harness.monitors import Monitor
from tests.harness.pod_nodes import Site
from tests.harness.pod_traffic import Echo, is_blocked, reaches
from tests.harness.tenant import Tenant
from tests.harness.waiting import eventually, holds
from tests.monitor.traffic import only_pages

# A test's time includes that of the installations that it is the first to need.
pytestmark = [pytest.mark.slow, pytest.mark.lab, pytest.mark.timeout(1800)]

TAP = """
execute[flowtap:tap(p, sensor, "udp; tp_dst = 5002", "forward")] :-
    flowtap:port_tags(p, "web"), flowtap:port_tags(sensor, "ids")
"""
ISOLATION = """
service(name, pod) :- kubernetes:pod_labels(pod, "app", name)
execute[flowtap:isolate("db")]
may_connect("web", "db", "tcp", 80)
"""


@pytest.fixture(scope="module", params=[("wheel", "ovs"), ("git", "ovn")], ids="-".join)
def cloud(request, install, take_down):
    """A lab that an installed flowtap-lab made, with its migrations and its plugin."""
    kind, backend = request.param
    venv, lab = install(kind, "lab"), Lab(f"test-{uuid.uuid4().hex[:8]}")
    with contextlib.ExitStack() as undo:
        options = "--nodes=1", "--with=edge", f"--backend={backend}"
        venv.run("flowtap-lab", "up", *options, FLOWTAP_LAB=lab.name)
        undo.callback(take_down, lab)
        for name in ("neutron-api", "neutron-rpc"):
            assert_runs_from(venv, lab.service(name).pid)
        tenant = undo.enter_context(contextlib.closing(Tenant(lab)))
        net = tenant.network()
        web, client, ids = tenant.vms(web=(net, 1), client=(net, 1), ids=(net, 1))
        for guest in (web, client, ids):
            tenant.api.set_tags(tenant.api.get_port(guest.port_id), [guest.name])
        scenarios.introduce(web, [client])
        yield types.SimpleNamespace(
            lab=lab, tenant=tenant, web=web, client=client, ids=ids
        )


@pytest.fixture(params=["wheel", "git"])
def switch_to(request, install, monkeypatch, tmp_path):
    """Has the lab start its programs from the environment of one extra."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)

    def switch(extra):
        venv = install(request.param, extra)
        monkeypatch.setattr(layout, "SCRIPTS", venv.bin)
        monkeypatch.setattr(sys, "executable", str(venv.python))
        return venv

    return switch


def assert_runs_from(venv, pid):
    assert f"{venv.path}/" in Path(f"/proc/{pid}/cmdline").read_text()


def restart_from(venv, service):
    service.restart()
    assert_runs_from(venv, service.pid)


def test_a_sample_policy_is_applied_and_packets_are_copied(plain, cloud):
    web, client, ids = cloud.web, cloud.client, cloud.ids

    def admin(command, *arguments):
        return cloud.lab.shell("admin").check([plain.bin / command, *arguments])

    policy = plain.share / "policies/ids-per-node.dl"
    admin("ftc", "apply", "--wait", "--project", "demo", policy)
    try:
        listed = admin("openstack", "flowtap", "list", "-f", "value", "-c", "Status")
        assert listed.split() == ["ACTIVE"]
        with Trial() as trial:
            trial.send(client, syn(client, web, 80), reaches=[web, ids])
            trial.send(client, udp(client, web), reaches=[web], misses=[ids])
    finally:
        admin("ftc", "destroy", "--project", "demo", policy)


def test_the_agent_copies_what_ftc_serve_orders(cloud, switch_to):
    lab, web, client, ids = cloud.lab, cloud.web, cloud.client, cloud.ids
    extra = {"ovs": "agent", "ovn": "ovn"}[lab.options.backend]
    restart_from(switch_to(extra), lab.service("agent", 1))
    restart_from(switch_to("serve"), lab.service("ftc"))
    api = cloud.tenant.client
    policy = api.create_policy(name="copies", text=TAP)
    try:
        assert holds(lambda: [each.status for each in api.flowtaps()] == ["ACTIVE"])
        check(client, udp(client, web, 5002), [web, ids])
        check(client, udp(client, web, 5003), [web], [ids])
    finally:
        api.delete_policy(policy)
        assert holds(lambda: not list(api.flowtaps()))


def test_the_monitor_judges_requests(cloud, switch_to):
    venv = switch_to("monitor")
    with contextlib.ExitStack() as undo:
        provider, tenant = (
            undo.enter_context(contextlib.closing(Tenant(cloud.lab, user)))
            for user in ("admin", "demo")
        )
        (wall,) = provider.vms(wall=(provider.network(ipv6=False), 1))
        net = tenant.network(ipv6=False)
        shop, buyer = tenant.vms(shop=(net, 1), buyer=(net, 1))
        walls = undo.enter_context(contextlib.closing(Monitor(provider, shared=True)))
        daemon = monitor.start(cloud.lab, wall.vm, walls.monitor_id, "none")
        undo.callback(daemon.remove)
        walls.watch(shop, tenant, rules=only_pages("in"))
        for pid in (daemon.pid, daemon.gate_pid):
            assert_runs_from(venv, pid)
        listener = undo.enter_context(shop.vm.socket())
        listener.settimeout(60)
        listener.bind(("", 80))
        listener.listen()

        def send(method):
            line = undo.enter_context(buyer.vm.socket())
            line.settimeout(60)
            line.connect((shop.ip, 80))
            served = undo.enter_context(listener.accept()[0])
            served.settimeout(60)
            line.sendall(method + b" / HTTP/1.1\r\nHost: shop\r\n\r\n")
            return line, served

        assert send(b"GET")[1].recv(3, socket.MSG_WAITALL) == b"GET"
        assert send(b"DELETE")[0].recv(4096).split()[1] == b"403"


def test_the_edge_drops_what_no_security_group_allows(cloud, switch_to):
    lab, venv = cloud.lab, switch_to("edge")
    for name in plan.SHARDS:
        restart_from(venv, lab.service(name))
    operator = Client(lab.connect("admin"))
    border = types.SimpleNamespace(
        frontier=Frontier(lab), operator=operator, edge=operator.find_edge(plan.NETWORK)
    )
    with contextlib.ExitStack() as undo:
        prober = undo.enter_context(contextlib.closing(Prober(border)))
        api = lab.connect("admin").network
        group = api.create_security_group(name="edge")
        undo.callback(api.delete_security_group, group)
        api.create_security_group_rule(
            security_group_id=group.id, direction="ingress", protocol="tcp"
        )
        port = api.create_port(
            network_id=border.edge.network_id, security_group_ids=[group.id]
        )
        undo.callback(api.delete_port, port)
        undo.callback(lab.create_vm("public", port.id, 1).delete)
        (address,) = (i["ip_address"] for i in port.fixed_ips if "." in i["ip_address"])
        allowed, other = Probe(address, "tcp", 80), Probe(address, "udp", 80)
        for mode, passing in (("audit", {allowed, other}), ("enforce", {allowed})):
            set_mode(border, mode)

            def passes(passing=passing):
                assert prober.passing(allowed, other) == passing

            eventually(passes)


def test_flowtap_pods_isolates_a_pod(switch_to, monkeypatch):
    venv = switch_to("pods")
    (installed,) = venv.path.glob("lib/*/site-packages/flowtap/pods/cni/plugin.py")
    monkeypatch.setattr(plugin, "__file__", str(installed))
    with contextlib.closing(Site()) as site:
        site.set_policy(ISOLATION)
        (node,) = site.nodes
        node.start(standalone=True)
        assert_runs_from(venv, node.daemon.pid)
        web, db = node.pod("web", app="web"), node.pod("db", app="db")
        with contextlib.closing(Echo(db, 80)), contextlib.closing(Echo(db, 90)):
            assert reaches(web, db.ip, 80) and is_blocked(web, db.ip, 90)
