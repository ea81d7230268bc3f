"""Under OVN, ports move to the front bridge and back, and no fault opens one."""

import contextlib
import json
import socket

import pytest

from flowtap_agent.ovn.backend import GRACE_SECONDS
from tests.harness import scenarios, switch, traffic
from tests.harness.frames import FROM_VM, TO_VM, tagged, udp
from tests.harness.guest import Trial, check
from tests.harness.tenant import CLOSED, OPEN_TCP
from tests.harness.waiting import eventually, holds

pytestmark = [pytest.mark.ovn, pytest.mark.cross_section]

COLUMNS = {
    "Port": "name,tag,trunks,vlan_mode,external_ids,other_config",
    "Interface": "name,type,ofport,ofport_request,options,external_ids",
}


def rows(node):
    """All that OVSDB says of the node's ports, less the time at which OVN took each."""
    found = {}
    for table, columns in COLUMNS.items():
        listing = node.vsctl("--format=json", f"--columns={columns}", "list", table)
        for name, *values in json.loads(listing)["data"]:
            for value in values:
                if isinstance(value, list) and value[0] == "map":
                    value[1] = [pair for pair in value[1] if "installed" not in pair[0]]
            found[table, name] = values
    bridges = node.vsctl("list-br").split()
    return found | {name: node.vsctl("list-ports", name).split() for name in bridges}


def tap_of(guest):
    return f"tap{guest.port_id[:11]}"


def bridge_of(lab, guest):
    return lab.node(guest.vm.node).vsctl("port-to-br", tap_of(guest)).strip()


@contextlib.contextmanager
def killed(*services):
    for service in services:
        service.kill()
    try:
        yield
    finally:
        for service in services:
            service.start()


def restart_switch(lab, town):
    lab.service("vswitchd", 1).kill()
    lab.service("vswitchd", 1).start()
    traffic.until_it_passes(town.near, town.rogue_near)


def test_only_what_contracts_need_moves_and_all_moves_back(lab, demo, town, idle):
    nodes = lab.node(1), lab.node(3)
    before = [rows(node) for node in nodes]
    demo.taps(
        [(town.web, town.remote, {"action": "redirect"}), (town.bare, town.local, {})]
    )
    moved = {g for g in demo.guests if bridge_of(lab, g) == "br-flowtap"}
    assert moved == {town.web, town.remote, town.bare, town.local}
    assert not switch.flows(nodes[0], switch.OURS_AND_LEARNED, "br-int")
    untouched = "Interface", tap_of(town.near)
    assert rows(nodes[0])[untouched] == before[0][untouched]
    demo.delete_contracts()

    def is_as_before():
        for node, was in zip(nodes, before, strict=True):
            now = rows(node)
            # The row of an earlier test's VM may have gone meanwhile.
            assert all(
                set(now[name]) <= set(was[name]) for name in now if "br-" in name
            )
            assert all(
                was.get(key) == now[key] for key in now if isinstance(key, tuple)
            )

    eventually(is_as_before, seconds=20)


def test_a_connection_outlives_the_first_contract_and_the_last(lab, demo, town, idle):
    """Only its state lets the peer's frames by the security group, to a high port."""
    web, peer = town.web, town.rogue_far
    town.local.hand_back()
    with peer.vm.socket() as listener, web.vm.socket() as client:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", OPEN_TCP))
        listener.listen()
        client.settimeout(10)
        client.connect((peer.ip, OPEN_TCP))
        with listener.accept()[0] as server:
            demo.redirect(web, town.local)
            server.sendall(b"watched")
            assert client.recv(10) == b"watched"
            demo.delete_contracts()
            switch.assert_idle(lab.node(1))
            server.sendall(b"free")
            assert client.recv(10) == b"free"


def test_without_the_agent_copies_fail_open_and_redirects_closed(lab, demo, town):
    web, bare, peer = town.web, town.bare, town.rogue_near
    town.local.hand_back()
    copied, wall = demo.tap(web, town.local), demo.redirect(bare, town.remote)
    with traffic.nothing_passes(bare, peer), killed(lab.service("agent", 1)):
        restart_switch(lab, town)
        traffic.until_it_passes(peer, web)
        scenarios.verdicts_hold(web, [peer])
        # The bridge is an ordinary switch now, and joins no two of its ports.
        with Trial() as trial:
            trial.send(web, scenarios.broadcast(web), [peer], [town.local, bare])
            for vlan in range(1, 5):
                for sender in (bare, town.local):
                    frame = tagged(scenarios.broadcast(peer), vlan)
                    trial.send(sender, frame, misses=[web, bare, peer, town.local])
    demo.wait(copied)
    demo.wait(wall)
    traffic.until_it_passes(peer, web)
    eventually(lambda: check(peer, udp(peer, web), [web, town.local]))


def test_a_vm_with_only_copies_starts_without_the_agent(lab, demo, tenant, town):
    (vm,) = tenant.vms(copied=(town.net, 1))
    contract = demo.tap(vm, town.local)
    vm.vm.unplug()
    demo.wait(contract, "DOWN", "not plugged")
    with killed(lab.service("agent", 1)):
        vm.vm.plug(wait=False)
        traffic.until_it_passes(vm, town.far)
    demo.wait(contract)
    eventually(lambda: check(vm, udp(vm, town.far), [town.far, town.local]))


@pytest.mark.parametrize("action", ["forward", "redirect"])
def test_reboots_that_the_agent_misses(lab, demo, tenant, town, action):
    (vm,) = tenant.vms(mortal=(town.net, 1))
    town.local.hand_back()
    contract = demo.tap(vm, town.local, action=action)

    def is_watched():
        frame = udp(vm, town.far)
        check(vm, frame, [town.far])
        assert town.local.copies(frame)

    with killed(lab.service("agent", 1)):
        vm.vm.soft_reboot()
        eventually(is_watched, seconds=20)
        vm.vm.plug(wait=False)
    demo.wait(contract)
    eventually(is_watched, seconds=20)


@pytest.mark.parametrize("memory", ["whole", "damaged"])
def test_a_new_agent_needs_no_server(lab, demo, town, memory):
    web, bare, peer = town.web, town.bare, town.rogue_near
    town.remote.hand_back()
    wall = demo.redirect(bare, town.remote)
    demo.tap(web, town.local)
    with killed(lab.service("neutron-rpc")), traffic.stream(peer, bare) as sent:
        with killed(lab.service("agent", 1)):
            restart_switch(lab, town)
            if memory == "damaged":
                (path,) = lab.node(1).directory.rglob(f"{bare.port_id}.json")
                path.write_bytes(path.read_bytes()[:40])
        eventually(lambda: check(peer, udp(peer, web), [web, town.local]))
        if memory == "whole":
            traffic.until_it_passes(peer, bare)
        else:
            check(peer, udp(peer, bare), misses=[bare])
    assert all(town.remote.copies(frame) for frame in sent if bare.copies(frame))
    demo.wait(wall)
    traffic.until_it_passes(peer, bare)


def test_nothing_passes_while_ovn_controller_restarts(lab, demo, town):
    bare, peer, controller = (
        town.bare,
        town.rogue_near,
        lab.service("ovn-controller", 1),
    )
    wall = demo.redirect(bare, town.local)
    with traffic.nothing_passes(bare, peer):
        for end in (controller.kill, controller.stop):
            end()
            controller.start()
            lab.node(1).check(["ovn-appctl", "-t", "ovn-controller", "recompute"])
            traffic.until_it_passes(town.near, peer)
    demo.wait(wall)
    town.local.hand_back()
    traffic.until_it_passes(peer, bare)


def test_a_monitor_can_answer_the_vm_and_reach_nothing_else(demo, town):
    web, peer, first, second = town.web, town.rogue_far, town.local, town.remote
    outward = {"flow": "udp", "direction": "egress", "replies": False}
    near = demo.redirect(web, first, order=1, **outward).vlan_id
    far = demo.redirect(web, second, order=2, **outward).vlan_id
    request = udp(web, peer, dport=5100, sport=CLOSED + 1)
    check(web, request, [(first, tagged(request, near, FROM_VM))])
    # One that a monitor made in the VM's name opens no way back.
    forged = udp(web, peer, dport=5100, sport=CLOSED)
    check(
        first, tagged(forged, near, FROM_VM), [(second, tagged(forged, far, FROM_VM))]
    )
    with Trial() as trial:
        answer = udp(peer, web, dport=CLOSED + 1, sport=5100)
        trial.send(first, tagged(answer, near, TO_VM), [(web, answer)])
        for monitor, vlan in ((first, near), (second, far)):
            for frame in (
                udp(peer, web, dport=CLOSED, sport=5100),
                udp(peer, web, dport=CLOSED + 1, sport=5101),
                udp(peer, web, dport=CLOSED, version=6),
                scenarios.broadcast(peer, CLOSED),
            ):
                trial.send(monitor, tagged(frame, vlan, TO_VM), misses=[web])


def test_a_bandwidth_limit_holds(demo, tenant, town):
    policy = tenant.admin.create_qos_policy(name="slow", project_id=tenant.project_id)
    tenant.undo.callback(tenant.admin.delete_qos_policy, policy)
    tenant.admin.create_qos_bandwidth_limit_rule(
        policy, max_kbps=100, max_burst_kbps=100
    )
    (vm,) = tenant.vms(slow=(town.net, 1, {"qos_policy_id": policy.id}))
    town.remote.hand_back()
    demo.redirect(vm, town.remote, flow="udp")
    with traffic.stream(vm, town.far, rate=1000) as sent:
        holds(lambda: len(sent) > 2000)
    passed = len(sent) - traffic.missing(sent, town.far)
    assert traffic.missing(sent, town.remote) < len(sent) / 10
    assert 0 < passed < len(sent) * 0.6


@pytest.mark.slow
@pytest.mark.parametrize("action", ["forward", "redirect"])
def test_no_row_outlasts_its_vm(lab, demo, tenant, town, action):
    (vm,) = tenant.vms(mortal=(town.net, 1))
    demo.tap(vm, town.local, action=action)
    vm.vm.delete()
    is_gone = lambda: ("Port", tap_of(vm)) not in rows(lab.node(1))  # noqa: E731
    assert not is_gone() and holds(is_gone, GRACE_SECONDS + 15, pause=1)


def test_removal_puts_every_port_back(lab, demo, town):
    node, agent = lab.node(1), lab.service("agent", 1)
    remove = [
        "flowtap-agent",
        "--config-file",
        lab.files.config("agent", 1),
        "--remove",
    ]
    wall = demo.redirect(town.bare, town.remote)
    assert "another agent is using" in node.run(remove).stderr
    with killed(agent):
        node.check(remove)
        assert "flowtap" not in node.vsctl("list-br") + node.vsctl(
            "list-ports", "br-int"
        )
        traffic.until_it_passes(town.bare, town.far, unseen_by=town.remote)
    assert holds(lambda: bridge_of(lab, town.bare) == "br-flowtap")
    demo.wait(wall)
    eventually(lambda: check(town.bare, udp(town.bare, town.far), misses=[town.far]))
