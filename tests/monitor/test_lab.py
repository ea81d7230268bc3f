"""The daemon in a lab's VM, with real Neutron, switches and network stacks."""

import contextlib
import json
import select
import socket
import struct
import time
import types

import pytest

from flowtap.lab import layout, monitor
from flowtap.lab.errors import LabError
from tests.harness import frames
from tests.harness.monitors import Monitor, neutron_stopped
from tests.harness.tenant import Tenant
from tests.harness.traffic import transfer
from tests.harness.waiting import eventually, holds
from tests.monitor import traffic
from tests.monitor.test_projects import NOTICES, SCRIPTS
from tests.monitor.traffic import IPS_RULES, NIKTO, SQLMAP

ZEEK = pytest.param("zeek", marks=pytest.mark.zeek)
SLOW_SURICATA = pytest.param("suricata", marks=pytest.mark.slow)
CLIENT_IP, SERVER_IP = "10.0.0.11", "10.0.0.12"


@pytest.fixture(scope="module")
def cloud(lab):
    with contextlib.ExitStack() as undo:
        provider, *tenants = (
            undo.enter_context(contextlib.closing(Tenant(lab, user)))
            for user in ("admin", "demo", "alt-demo")
        )
        network = provider.network(ipv6=False)
        vm, arm, two_armed = provider.vms(
            ids=(network, 1), arm=(network, 1), two_armed=(network, 1)
        )
        for tenant in tenants:
            own = tenant.api.create_network()
            tenant.undo.callback(tenant.api.delete_network, own)
            tenant.api.create_subnet(
                network_id=own.id,
                ip_version=4,
                cidr="10.0.0.0/24",
                is_dhcp_enabled=False,
            )
            tenant.vms(
                client=(own, 1, {"fixed_ips": [{"ip_address": CLIENT_IP}]}),
                server=(own, 2, {"fixed_ips": [{"ip_address": SERVER_IP}]}),
            )
        yield types.SimpleNamespace(
            provider=provider,
            tenants=tenants,
            vm=vm.vm,
            arm=arm.vm,
            two_armed=two_armed.vm,
        )


@pytest.fixture
def serve(lab, cloud):
    """Starts a member of a new shared monitor, which watches both projects' clients."""
    with contextlib.ExitStack() as undo:

        def start(engine, mode, vm=cloud.vm, **options):
            shared = Monitor(cloud.provider, mode=mode, shared=True)
            undo.callback(shared.close)
            daemon = monitor.start(
                lab, vm, shared.monitor_id, engine, wait=False, **options
            )
            undo.callback(daemon.remove)
            undo.callback(lambda: print(daemon.output.read_text()))
            daemon.wait()
            shared.members["daemon"] = daemon.member_id
            for tenant in cloud.tenants:
                shared.watch(tenant.guests[0], tenant)
            return shared, daemon

        yield start


def browse(tenants, sport):
    """Each asks for a page named after it, at the same time and by the same 5-tuple."""
    with contextlib.ExitStack() as sockets:
        links = []
        for tenant in tenants:
            client, listener = (
                sockets.enter_context(g.vm.socket()) for g in tenant.guests
            )
            for each, port in ((client, sport), (listener, 80)):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                each.settimeout(60)
                each.bind(("", port))
            listener.listen()
            client.connect((SERVER_IP, 80))
            # A reset at the end leaves the port free for the next test.
            client.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            server = sockets.enter_context(listener.accept()[0])
            server.settimeout(60)
            links.append((client, server, traffic.get(f"/{tenant.project_id}")))
        for turn in (0, 1):
            for client, server, turns in links:
                sender, receiver = (client, server)[:: -1 if turn else 1]
                sender.sendall(data := turns[turn][1])
                assert receiver.makefile("rb").read(len(data)) == data


def assert_logs_apart(daemon, tenants, engine, sport):
    logs = ("conn", "http", "files") if engine == "zeek" else ("eve",)
    request_log = logs[-2:][0]
    assert holds(
        lambda: all(
            f"/{tenant.project_id}"
            in str(daemon.records(tenant.project_id, request_log))
            for tenant in tenants
        )
    )
    daemon.stop()
    ids = set()
    for tenant, other in (tenants, tenants[::-1]):
        records = [r for log in logs for r in daemon.records(tenant.project_id, log)]
        assert other.project_id not in json.dumps(records)
        assert {record["port_id"] for record in records} == {tenant.guests[0].port_id}
        ours = [
            r
            for r in records
            if sport in map(r.get, ("id.orig_p", "src_port", "dest_port"))
        ]
        kinds = sorted(record.get("_path") or record["event_type"] for record in ours)
        assert kinds in (["conn", "files", "http"], ["fileinfo", "flow", "http"])
        ids |= {record["community_id"] for record in ours}
    assert len(ids) == 1
    assert not any(daemon.records(None, log) for log in logs)


@pytest.mark.parametrize("engine", [ZEEK, SLOW_SURICATA])
def test_two_projects_with_the_same_5_tuples_share_an_engine(cloud, serve, engine):
    _, daemon = serve(engine, "passive")
    browse(cloud.tenants, 40000)
    assert_logs_apart(daemon, cloud.tenants, engine, 40000)


@pytest.mark.slow
@pytest.mark.parametrize("engine", [ZEEK, "suricata"])
@pytest.mark.parametrize("arms", [1, 2])
def test_an_inline_member_passes_traffic_and_probes(cloud, serve, engine, arms):
    two = {"vm": cloud.two_armed, "return_vm": cloud.arm} if arms == 2 else {}
    shared, daemon = serve(engine, "inline", **two)
    shared.wait("daemon", health="UP")
    transfer(*cloud.tenants[0].guests)
    browse(cloud.tenants, 40010 + arms)
    assert_logs_apart(daemon, cloud.tenants, engine, 40010 + arms)
    shared.wait("daemon", health="DOWN")


@pytest.mark.slow
@pytest.mark.parametrize("engine", [ZEEK, "suricata", "none"])
def test_a_stopped_or_killed_gate_comes_back(cloud, serve, engine):
    shared, daemon = serve(engine, "inline", hang_timeout=10)
    shared.wait("daemon", health="UP")
    daemon.pause_gate()
    shared.wait("daemon", health="DOWN")
    for starts in (2, 3):
        assert holds(
            lambda n=starts: daemon.status["gate_starts"] == n and daemon.gate_pid
        )
        shared.wait("daemon", health="UP")
        transfer(*cloud.tenants[0].guests)
        daemon.kill_gate()


@pytest.mark.slow
@pytest.mark.zeek
def test_neutron_learns_of_a_limited_members_overload(cloud, serve, tmp_path):
    (script := tmp_path / "slow.zeek").write_text(traffic.SLOW_SCRIPT)
    limits = {"cpu_limit": 0.1, "memory_limit_mb": 1024}
    shared, _ = serve("zeek", "passive", zeek_scripts=[script], **limits)
    sender, recipient = cloud.tenants[0].guests
    burst = [bytes(frames.udp(sender, recipient, sport=1024 + n)) for n in range(500)]

    def overloaded():
        for _ in range(60):
            sender.send(*burst[:200])
            burst[:] = burst[200:] + burst[:200]
            time.sleep(0.05)
        load = shared.wait("daemon").load
        assert load["drops_per_second"] > 100 and load["cpu"] > 0, load
        return load

    load = eventually(overloaded)
    assert load["ports"][sender.port_id] == pytest.approx(
        load["packets_per_second"], rel=0.05
    )


@pytest.mark.slow
def test_it_runs_on_an_application_credential_and_without_neutron(lab, cloud, serve):
    shared, daemon = serve("suricata", "inline")
    login = lab.connect("monitor")
    credential = login.identity.create_application_credential(
        login.current_user_id,
        f"ids-{shared.monitor_id}",
        roles=[{"name": "flowtap_monitor"}],
    )
    daemon.stop()
    again = monitor.Daemon(
        cloud.vm,
        daemon.output.parent,
        {
            "auth_type": "v3applicationcredential",
            "auth_url": layout.KEYSTONE_URL,
            "application_credential_id": credential.id,
            "application_credential_secret": credential.secret,
        },
        "suricata",
        monitor=shared.monitor_id,
        interface="eth0",
        port_id=cloud.vm.port_id,
    )
    with neutron_stopped(lab):
        again.start()
        browse(cloud.tenants, 40020)
        assert not again.status["registered"]
    assert holds(lambda: again.status["registered"])
    assert [m.id for m in shared.client.members(shared.monitor_id)] == [again.member_id]
    assert_logs_apart(again, cloud.tenants, "suricata", 40020)


@pytest.mark.slow
def test_the_gates_alerts_reach_their_project_alone(cloud, serve):
    shared, daemon = serve("none", "inline")
    tenant, other = cloud.tenants
    (contract,) = tenant.client.flowtaps(monitor_id=shared.monitor_id)
    tenant.edit(contract, rules=traffic.NOTHING_ALLOWED)
    with pytest.raises(OSError):
        browse([tenant], 40030)
    port_id = tenant.guests[0].port_id
    # The port may also have been left unprotected by an earlier test.
    wanted = {"port_id": port_id, "rule": "connection"}
    alert = holds(lambda: list(tenant.client.alerts(**wanted)), pause=0.5)[0]
    assert (alert.verdict, alert.dst_ip, alert.dst_port) == ("blocked", SERVER_IP, 80)
    logged = daemon.records(tenant.project_id, "flowtap_alerts")
    assert alert.community_id == logged[0]["community_id"]
    assert not list(other.client.alerts(port_id=port_id))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["inline", "passive"])
def test_a_signatures_hit_is_an_alert_of_its_project(lab, cloud, serve, mode):
    shared, _ = serve("suricata", mode, suricata_rules=[IPS_RULES])
    tenant = cloud.tenants[0]
    client, server = (guest.vm for guest in tenant.guests)
    if mode == "inline":
        # Both ends are protected, so the connection passes under two tags.
        shared.watch(tenant.guests[1], tenant)
        for contract in tenant.client.flowtaps(monitor_id=shared.monitor_id):
            way = "out" if contract.src_port_id == client.port_id else "in"
            tenant.edit(contract, rules=traffic.only_pages(way))
    with server.network():
        listener = socket.create_server(("", 80))
    listener.settimeout(60)
    with listener, contextlib.ExitStack() as links:
        for agent in ("sqlmap", "nikto"):
            turns = traffic.get("/", asked=f"User-Agent: {agent}\r\n")
            (_, asked), (_, answer) = turns
            with client.network():
                near = links.enter_context(
                    socket.create_connection((SERVER_IP, 80), 60)
                )
            far = links.enter_context(listener.accept()[0])
            near.sendall(asked)
            if (mode, agent) == ("inline", "nikto"):
                assert not select.select([far], [], [], 2)[0]
                continue
            far.settimeout(60)
            assert far.recv(4096) == asked
            far.sendall(answer)
            assert near.recv(4096) == answer

    def listed(user):
        words = [
            "openstack",
            "flowtap",
            "alert",
            "list",
            "--monitor",
            shared.monitor_id,
        ]
        done = lab.run(
            [*words, "-f", "value", "-c", "Rule", "-c", "Verdict"], user=user
        )
        assert done.returncode == 0, done.stderr
        return set(done.stdout.splitlines())

    nikto = f"{NIKTO} {'blocked' if mode == 'inline' else 'logged'}"
    assert holds(lambda: listed("demo") == {f"{SQLMAP} logged", nikto}), listed("demo")
    assert not listed("alt-demo")


@pytest.mark.zeek
@pytest.mark.parametrize("mode", ["inline", "passive"])
def test_a_notice_is_an_alert_of_its_project(cloud, serve, tmp_path, mode):
    (script := tmp_path / "own.zeek").write_text(NOTICES)
    shared, _ = serve("zeek", mode, zeek_scripts=[*SCRIPTS, script])
    browse(cloud.tenants, 40040 + (mode == "inline"))
    for tenant in cloud.tenants:
        wanted = {"monitor_id": shared.monitor_id, "rule": "notice Seen"}
        (alert,) = holds(lambda t=tenant, w=wanted: list(t.client.alerts(**w)))
        assert (alert.src_ip, alert.dst_ip) == (CLIENT_IP, SERVER_IP)
        assert (alert.verdict, alert.detail) == ("logged", f"/{tenant.project_id}")


@pytest.mark.slow
def test_a_wrong_monitor_or_port_is_named(lab, cloud):
    def assert_refused(said, name, **options):
        daemon = monitor.start(lab, cloud.vm, name, "suricata", wait=False, **options)
        with pytest.raises(LabError, match=f"flowtap-monitor: error: .*{said}"):
            daemon.wait()
        daemon.remove()

    assert_refused(r"'nothing'.*check \[member\] monitor", "nothing")
    with contextlib.closing(Monitor(cloud.provider, mode="passive")) as made:
        foreign = cloud.tenants[0].guests[0].port_id
        assert_refused(f"cannot register.*{foreign}", made.monitor_id, port_id=foreign)
