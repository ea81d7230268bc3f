"""VMs behave as Nova's do."""

import concurrent.futures
import socket

import pytest

from flowtap.lab.errors import LabError
from flowtap.lab.lab import Lab
from flowtap.lab.processes import patience
from tests.lab.cloud import connection, exchange, pings, reach, talk

pytestmark = pytest.mark.slow

ETH_P_ALL = 3


def test_security_groups_apply(cloud, network, pair):
    closed = cloud.make("security_group", name="closed")
    (vm,) = cloud.vms((cloud.port(network, security_group_ids=[closed.id]), 1))
    reach(vm, pair[0].ips[0])
    assert not pings(pair[1], vm.ips[0])


def test_a_disabled_port_is_plugged_without_waiting(cloud, network, pair):
    (vm,) = cloud.vms((cloud.port(network, is_admin_state_up=False), 1))
    assert not pings(vm, pair[0].ips[0])
    cloud.api.update_port(vm.port_id, is_admin_state_up=True)
    reach(vm, pair[0].ips[0])


def test_ports_without_addresses_are_quiet_and_pass_raw_frames(cloud):
    network = cloud.network(is_port_security_enabled=False)
    ports = [cloud.port(network, security_group_ids=[]) for _ in range(2)]
    a, b = cloud.vms((ports[0], 1), (ports[1], 1))
    assert a.ips == []
    frame = bytes.fromhex(f"{b.mac}{a.mac}88b5".replace(":", "")) + bytes(range(60))
    with (
        a.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender,
        b.socket(socket.AF_PACKET, socket.SOCK_RAW) as receiver,
    ):
        receiver.bind(("eth0", ETH_P_ALL))
        receiver.settimeout(patience())
        sender.sendto(frame, ("eth0", 0))
        assert receiver.recv(2000) == frame
    assert a.check(["cat", "/sys/class/net/eth0/statistics/tx_packets"]) == "1\n"


def test_connection_survives_migration_and_replug(lab, cloud, network, pair):
    (vm,) = cloud.vms((cloud.port(network), 1))
    with connection(pair[1], vm, vm.ips[0]) as ends:
        vm.migrate(3)
        exchange(*ends)
        vm.unplug()
        assert not pings(pair[1], vm.ips[0])
        vm.plug()
        exchange(*ends)
    assert Lab(lab.name).vm(vm.name).node == 3
    query = "SELECT host, status FROM ml2_port_bindings WHERE port_id = %s"
    assert lab.sql(query, [vm.port_id]) == [("node3", "ACTIVE")]
    assert vm.port_id[:11] not in lab.node(1).vsctl("show")


def test_delete_ends_processes_and_frees_the_port(lab, cloud, network, pair):
    port = cloud.port(network)
    (vm,) = cloud.vms((port, 1))
    with vm.popen(["sh", "-c", "echo; exec sleep 999"], stdout=-1) as sleeper:
        sleeper.stdout.readline()
        vm.delete()
    assert sleeper.returncode == -9
    assert port.id[:11] not in lab.node(1).check(["ip", "link"])
    (again,) = cloud.vms((port, 2))
    assert talk(again, pair[0]) == again.ips[0]


def test_failed_batch_leaves_no_vm(lab, cloud, network, pair):
    port = cloud.port(network)
    with pytest.raises(LabError, match="is in use by compute:nova"):
        lab.create_vms([("first", port.id), ("second", pair[0].port_id)])
    assert not {"first", "second"} & {vm.name for vm in lab.vms()}
    assert cloud.api.get_port(port.id).device_owner == ""


def test_users_connect_from_any_thread(lab):
    def identity(user):
        conn = lab.connect(user)
        list(conn.network.networks())
        access = conn.session.auth.get_access(conn.session)
        return access.project_name, sorted(access.role_names)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(identity, ["demo", "alt-demo", "demo-reader"])) == [
            ("demo", ["member", "reader"]),
            ("alt-demo", ["member", "reader"]),
            ("demo", ["reader"]),
        ]
