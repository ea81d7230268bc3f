"""A contract holds through all that Nova, os-vif and libvirt do to a server."""

import contextlib
import json
import subprocess

import pytest
from scapy.layers.inet import ICMP
from scapy.layers.l2 import Ether

from flowtap.lab.nova import image, setup
from tests.harness import frames, switch, traffic
from tests.harness.waiting import holds, quiet
from tests.nova.server import BOOT_SECONDS, Server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def boot(cloud, port, name="guest"):
    connection = cloud.tenant.connection
    kind = {
        "image_id": connection.image.find_image(image.NAME).id,
        "flavor_id": connection.compute.find_flavor(setup.FLAVOR).id,
    }
    return contextlib.closing(Server(cloud, [port], name=name, **kind))


def address(port):
    return port.fixed_ips[0]["ip_address"]


def assert_serves(cloud, port, contract):
    cloud.tenant.wait(contract)
    assert traffic.pings(cloud.peer, address(port), seconds=BOOT_SECONDS)


def echoes(captured, kind):
    packets = (Ether(frames.untagged(frame)) for frame in list(captured))
    found = (packet[ICMP] for packet in packets if ICMP in packet)
    return {(each.id, each.seq) for each in found if each.type == kind}


@contextlib.contextmanager
def all_is_inspected(cloud, port):
    """Each ping that is answered has passed the monitor, there and back."""
    peer, monitor = cloud.peer, cloud.monitor
    entry = [address(port), "lladdr", port.mac_address, "dev", "eth0"]
    peer.vm.check(["ip", "neigh", "replace", *entry])
    peer.forget()
    ping = peer.vm.popen(["ping", "-qi0.02", address(port)], stdout=subprocess.DEVNULL)
    try:
        yield
        quiet()
    finally:
        ping.kill()
        ping.wait()
    quiet()
    answered = echoes(peer.received, 0)
    assert answered
    assert not answered - (echoes(monitor.received, 8) & echoes(monitor.received, 0))


def test_a_redirect_holds_through_a_servers_life(cloud):
    tenant = cloud.tenant
    port = tenant.port(cloud.net, secured=True)
    contract = tenant.redirect(port, cloud.monitor, wait=False)
    with all_is_inspected(cloud, port), boot(cloud, port) as server:
        assert_serves(cloud, port, contract)
        for how in ("SOFT", "HARD"):
            server.reboot(how)
            assert_serves(cloud, port, contract)
        for _ in ("there", "back"):
            server.migrate()
            assert_serves(cloud, port, contract)
        server.compute.stop_server(server.id)
        server.wait("SHUTOFF")
        server.compute.start_server(server.id)
        server.wait()
        assert_serves(cloud, port, contract)
    tenant.delete_contracts()
    switch.assert_idle(*cloud.lab.nodes())


def test_copies_follow_a_server(cloud):
    port = cloud.tenant.port(cloud.net, secured=True)
    with boot(cloud, port) as server:
        contract = cloud.tenant.tap(port, cloud.monitor, flow="icmp")
        assert_serves(cloud, port, contract)
        for step in (
            lambda: server.reboot("SOFT"),
            lambda: server.reboot("HARD"),
            server.migrate,
        ):
            step()
            assert_serves(cloud, port, contract)
            with all_is_inspected(cloud, port):
                assert holds(lambda: echoes(cloud.peer.received, 0))


def test_an_attached_port_is_redirected_from_its_first_frame(cloud):
    tenant = cloud.tenant
    first = tenant.port(tenant.network(dhcp=True, ipv6=False))
    port = tenant.port(cloud.net, secured=True)
    contract = tenant.redirect(port, cloud.monitor, wait=False)
    with boot(cloud, first) as server, all_is_inspected(cloud, port):
        for _ in range(2):
            server.compute.create_server_interface(server.id, port_id=port.id)
            assert_serves(cloud, port, contract)
            server.compute.delete_server_interface(port.id, server.id)
            tenant.wait(contract, "DOWN", "not bound")


@pytest.mark.ovn
def test_a_server_with_a_new_redirect_never_migrates_into_the_open(cloud):
    """Nova has seen br-int on the port at first, and the target's agent is dead."""
    lab, tenant = cloud.lab, cloud.tenant
    port = tenant.port(cloud.net, secured=True)
    with boot(cloud, port) as server:
        contract = tenant.redirect(port, cloud.monitor)
        assert_serves(cloud, port, contract)
        cache = (
            "SELECT network_info FROM nova.instance_info_caches WHERE instance_uuid=%s"
        )
        assert holds(lambda: "br-flowtap-in" in lab.sql(cache, [server.id])[0][0])
        agent = lab.service("agent", 2 if server.read().compute_host == "node1" else 1)
        with all_is_inspected(cloud, port):
            agent.kill()
            try:
                server.admin.live_migrate_server(server.id, block_migration=True)
                assert holds(
                    lambda: agent.host.vsctl("list-ports", "br-flowtap-in"), 60
                )
                quiet()
            finally:
                agent.start()
            server.wait()
            assert_serves(cloud, port, contract)


def test_a_policy_reads_novas_tables(cloud, tmp_path):
    tenant, policy = cloud.tenant, tmp_path / "policy.dl"
    port = tenant.port(cloud.net, secured=True)
    policy.write_text(
        f'execute[flowtap:tap(port, "{cloud.monitor.port_id}", "", "redirect")] :-\n'
        '    nova:servers(id=server, name="web", status="ACTIVE", flavor_id=flavor),\n'
        f'    nova:flavors(id=flavor, name="{setup.FLAVOR}"),\n'
        '    nova:tags(server, "guarded"),\n'
        f'    nova:servers.addresses(server_id=server, address="{address(port)}"),\n'
        "    neutronv2:ports(id=port, device_id=server)\n"
        'up(host) :- nova:hypervisors(hypervisor_hostname=host, state="up"),\n'
        '    nova:services(host=host, binary="nova-compute"),\n'
        '    nova:availability_zones("nova", "True")\n'
    )

    def ftc(user, *words):
        done = cloud.lab.run(["ftc", *words], user)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with boot(cloud, port, "web") as server:
        server.compute.add_tag_to_server(server.id, "guarded")
        hosts = ftc("admin", "eval", policy, "--query", "up", "-f", "json")
        assert sorted(json.loads(hosts)) == [["node1"], ["node2"]]
        policy.write_text(policy.read_text().partition("up(host)")[0])
        ftc("demo", "apply", policy)
        (contract,) = tenant.client.flowtaps(src_port_id=port.id)
        tenant.undo.callback(tenant.client.delete_flowtap, contract)
        with all_is_inspected(cloud, port):
            assert_serves(cloud, port, contract)
