"""A contract follows its ports, and leaves nothing behind."""

import itertools

import pytest

from tests.harness import scenarios, switch, traffic
from tests.harness.frames import TO_VM, tagged, udp
from tests.harness.guest import Trial, check
from tests.harness.waiting import eventually


def assert_enforced(tenant, contract, source, peer, monitor):
    vlan = tenant.wait(contract).vlan_id
    scenarios.introduce(source, [peer])
    frame = udp(peer, source)
    check(peer, frame, [source, (monitor, tagged(frame, vlan, TO_VM))])
    monitor.on_tagged = None
    with Trial() as trial:
        trial.send(peer, udp(peer, source), misses=[source])
        trial.send(peer, scenarios.broadcast(peer), misses=[source])
        trial.send(source, udp(source, peer), misses=[peer])
    monitor.hand_back()


def uninspected(sent, recipient, monitor):
    return sum(bool(recipient.copies(f)) and not monitor.copies(f) for f in sent)


@pytest.mark.parametrize("secured", [True, False])
@pytest.mark.cross_section
def test_a_redirect_follows_its_source(lab, demo, tenant, town, idle, secured):
    far, monitor = town.rogue_far, town.remote
    (vm,) = tenant.vms(rover=(town.net, 1, {"secured": secured}))
    monitor.hand_back()
    contract = demo.redirect(vm, monitor)
    scenarios.introduce(vm, [far])

    with traffic.stream(far, vm) as inward, traffic.stream(vm, far) as outward:
        # A hard reboot.
        vm.vm.unplug()
        demo.wait(contract, "DOWN", "source")
        vm.vm.plug()
        demo.wait(contract)
        # Replugged before anybody notices, under another ofport.
        vm.vm.plug()
        demo.wait(contract)
        # To the peer's node, and then the monitor's.
        vm.vm.migrate(2)
        demo.wait(contract)
        switch.assert_idle(lab.node(1))
        vm.vm.migrate(3)
        demo.wait(contract)
    assert uninspected(inward, vm, monitor) == uninspected(outward, far, monitor) == 0
    assert vm.copies(inward[-1]) and far.copies(outward[-1])
    assert_enforced(demo, contract, vm, far, monitor)
    switch.assert_idle(lab.node(1), lab.node(2))

    vm.ip = tenant.free_address(town.net)
    tenant.api.update_port(vm.port_id, fixed_ips=[{"ip_address": vm.ip}])
    vm.vm.configure_addresses()
    assert traffic.pings(far, vm.ip, seconds=30)
    assert_enforced(demo, contract, vm, far, monitor)


@pytest.mark.slow
def test_a_redirect_follows_its_monitor(lab, demo, tenant, town, idle):
    web, far = town.web, town.far
    (monitor,) = tenant.vms(rover=(town.quarters, 3))
    monitor.hand_back()
    contract = demo.redirect(web, monitor)
    for node in (1, 2):
        with traffic.stream(far, web) as sent:
            monitor.vm.migrate(node)
            demo.wait(contract)
        assert uninspected(sent, web, monitor) == 0
        assert_enforced(demo, contract, web, far, monitor)
        switch.assert_idle(lab.node(3))


def test_a_redirect_is_in_place_before_a_new_port_forwards(lab, demo, tenant, town):
    port = tenant.port(town.net)
    contract = demo.redirect(port, town.remote, wait=False)
    demo.wait(contract, "DOWN")
    vm = lab.create_vm("newborn", port.id, node=1, wait=False)
    tenant.undo.callback(vm.delete)
    guest = tenant.adopt(vm, "newborn", vm.mac, vm.ips, town.net.mtu)
    peer = town.rogue_near
    with traffic.stream(peer, guest) as inward, traffic.stream(guest, peer) as outward:
        demo.wait(contract)
    assert traffic.missing(inward, guest) == len(inward)
    assert traffic.missing(outward, peer) == len(outward)
    assert town.remote.copies(inward[-1]) and town.remote.copies(outward[-1])


@pytest.mark.ovs
def test_a_port_that_a_killed_agent_left_silent_is_released(lab, demo, town):
    node, bare, peer = lab.node(1), town.bare, town.rogue_near
    town.local.hand_back()
    contract = demo.redirect(bare, town.local)
    lab.service("agent", 1).kill()
    ofport = str(switch.ofport(node, bare.port_id))
    for flag in ("no-receive", "no-forward"):
        node.check(["ovs-ofctl", "mod-port", "br-int", ofport, flag])
    switch.settle(node)
    check(peer, udp(peer, bare), misses=[bare])
    lab.service("agent", 1).start()
    assert_enforced(demo, contract, bare, peer, town.local)


def test_returned_frames_follow_a_change_of_port_security(demo, tenant, town):
    far, monitor = town.rogue_far, town.local
    (vm,) = tenant.vms(changeling=(town.net, 1))
    monitor.hand_back()
    contract = demo.redirect(vm, monitor)
    groups = [tenant.security_group.id]
    tenant.api.update_port(
        vm.port_id, is_port_security_enabled=True, security_group_ids=groups
    )
    eventually(lambda: scenarios.verdicts_hold(vm, [far]))
    tenant.api.update_port(
        vm.port_id, is_port_security_enabled=False, security_group_ids=[]
    )
    traffic.until_it_passes(far, vm, scenarios.CLOSED)

    tenant.api.update_port(vm.port_id, is_admin_state_up=False)
    demo.wait(contract, "DOWN", "source")
    tenant.api.update_port(vm.port_id, is_admin_state_up=True)
    assert_enforced(demo, contract, vm, far, monitor)


def test_source_destination_and_contract_go_in_any_order(lab, tenant, town, idle):
    orders = list(itertools.permutations(["source", "destination", "contract"]))
    specs = {f"s{i}": (town.net, 1) for i in range(len(orders))}
    specs |= {f"d{i}": (town.quarters, 1 + i % 2) for i in range(len(orders))}
    guests = tenant.vms(**specs)
    pairs = list(zip(guests[: len(orders)], guests[len(orders) :], strict=True))
    contracts = tenant.taps([(s, d, {"action": "redirect"}) for s, d in pairs])
    for order, (source, monitor), contract in zip(
        orders, pairs, contracts, strict=True
    ):
        for what in order:
            if what == "contract":
                tenant.client.delete_flowtap(contract)
            else:
                port = source if what == "source" else monitor
                tenant.admin.delete_port(port.port_id, ignore_missing=False)
    switch.assert_idle(*lab.nodes())
    assert not list(tenant.client.flowtaps(id=[c.id for c in contracts]))


def test_a_contract_on_an_unplugged_port_delays_no_other(lab, demo, tenant, town):
    node = lab.node(1)
    port = tenant.port(town.net)
    tenant.admin.update_port(
        port, binding_host_id=node.host, device_owner="compute:nova"
    )
    # There is no such device, so its ofport is -1.
    ids = [
        f"external_ids:iface-id={port.id}",
        f'external_ids:attached-mac="{port.mac_address}"',
    ]
    node.vsctl("add-port", "br-int", "ghost", "--", "set", "Interface", "ghost", *ids)
    tenant.undo.callback(node.vsctl, "del-port", "ghost")
    stuck = demo.redirect(port, town.local, wait=False)
    demo.tap(town.web, town.local)
    check(town.far, udp(town.far, town.web), [town.web, town.local])
    demo.wait(stuck, "DOWN", "not plugged")
