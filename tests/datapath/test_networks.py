"""Every kind of network and port, under the native firewall or OVN."""

import openstack.exceptions
import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from tests.harness import frames, scenarios, traffic
from tests.harness.frames import udp
from tests.harness.guest import Trial, check
from tests.harness.waiting import holds, quiet

SECURED = {"secured": True}


@pytest.mark.parametrize(
    "kind", [pytest.param("gre", marks=pytest.mark.ovs), "vlan", "flat"]
)
def test_network_types(tenant, town, kind):
    # The same MTU as the monitors', so that full-size frames cross to them.
    network = tenant.network(kind, mtu=town.quarters.mtu)
    web, bare, far = tenant.vms(
        web=(network, 1, SECURED), bare=(network, 1), far=(network, 2)
    )
    scenarios.both_actions_work(tenant, web, [bare, far], town.remote)
    scenarios.both_actions_work(tenant, bare, [web, far], town.local)


def test_an_mtu_that_cannot_cross_is_never_silent(tenant, town):
    network = tenant.network("vlan")
    source, peer, local, remote = tenant.vms(
        source=(network, 1), peer=(network, 1), local=(network, 1), remote=(network, 3)
    )
    scenarios.introduce(source, [peer])
    assert tenant.tap(source, local).status_detail in ("", None)
    frame = frames.full_size(source, peer)
    check(source, frame, [peer, local])
    tenant.withdraw()

    forward = tenant.tap(source, remote)
    frame = frames.full_size(source, peer)
    check(source, frame, [peer])
    assert not remote.copies(frame) and "MTU of 1500" in forward.status_detail
    tenant.edit(forward, "ERROR", action="redirect")
    tenant.withdraw()

    # A destination whose own MTU is too small.
    tenant.wait(
        tenant.tap(source, town.local), detail=f"destination's is {town.quarters.mtu}"
    )
    with pytest.raises(openstack.exceptions.HttpException, match="MTU"):
        tenant.redirect(peer, town.local)


def test_an_underlay_that_shrinks_is_noticed(lab, demo, town):
    contract = demo.redirect(town.web, town.remote)
    lab.node(1).set_underlay_mtu(1400)
    try:
        demo.wait(contract, "ERROR", "Large frames are lost")
    finally:
        lab.node(1).set_underlay_mtu(lab.options.mtu)
    demo.wait(contract)


def test_allowed_address_pairs(tenant, town):
    # ML2/OVN allows no other MACs than those of VRRP.
    pair = {"mac_address": "00:00:5e:00:01:77", "ip_address": "192.0.2.77"}
    (vm,) = tenant.vms(vip=(town.net, 1, {**SECURED, "allowed_address_pairs": [pair]}))
    peers = [town.rogue_near, town.rogue_far]
    scenarios.introduce(vm, peers)
    vm.mac, vm.ip = pair["mac_address"], pair["ip_address"]
    monitor = town.remote
    for action in ("forward", "redirect"):
        monitor.hand_back()
        tenant.tap(vm, monitor, action=action, flow="udp")
        pairs = [each for peer in peers for each in ((vm, peer), (peer, vm))]
        sent = [udp(sender, recipient) for sender, recipient in pairs]
        for frame, (sender, recipient) in zip(sent, pairs, strict=True):
            check(sender, frame, [recipient])
        assert {len(monitor.copies(frame)) for frame in sent} == {1}
        tenant.withdraw()


@pytest.mark.cross_section
def test_trunk_parent_and_subport(tenant, town):
    other = tenant.network()
    parent, child = tenant.port(town.net), tenant.port(other, secured=True)
    subport = {"port_id": child.id, "segmentation_type": "vlan", "segmentation_id": 7}
    trunk = tenant.api.create_trunk(port_id=parent.id, sub_ports=[subport])
    tenant.undo.callback(tenant.api.delete_trunk, trunk)
    vm = tenant.lab.create_vm("trunked", parent.id, node=1)
    tenant.undo.callback(vm.delete)
    device = vm.add_subport(child.id)
    ips = [fixed["ip_address"] for fixed in child.fixed_ips]
    sub = tenant.adopt(vm, "sub", child.mac_address, ips, other.mtu, child.id, device)
    native = tenant.adopt(vm, "native", vm.mac, vm.ips, other.mtu, parent.id)
    near, far = tenant.vms(near=(other, 1), far=(other, 2))
    scenarios.both_actions_work(tenant, sub, [near, far], town.remote)

    # The parent's contract is about the parent's network alone.
    tenant.tap(native, town.local)
    with Trial() as trial:
        trial.send(native, udp(native, town.far), [town.far, town.local])
        trial.send(town.far, udp(town.far, native), [native, town.local])
        trial.send(sub, udp(sub, far), [far], [town.local])


@pytest.fixture
def routed(tenant):
    external, outside = tenant.outside()
    left, right = tenant.network(dhcp=True), tenant.network()
    router = tenant.router(left, right, external=external)
    web, caller = tenant.vms(web=(left, 1, SECURED), caller=(right, 2))
    callers = [(caller, web.ip), (outside, tenant.floating_ip(external, web))]
    return left, router, web, callers


@pytest.mark.slow
def test_routed_traffic_and_infrastructure_ports(lab, tenant, town, routed):
    network, router, web, callers = routed
    scenarios.routed_connections_are_whole(tenant, web, town.remote, callers)

    (gateway,) = tenant.api.ports(network_id=network.id, device_id=router.id)
    if lab.options.backend == "ovn":
        with pytest.raises(openstack.exceptions.HttpException, match="OVN's own"):
            tenant.tap(gateway, town.remote)
        return
    (dhcp,) = tenant.api.ports(network_id=network.id, device_owner="network:dhcp")
    caller, monitor = callers[0][0], town.remote
    for port, client, address in (
        (gateway, caller, web.ip),
        (dhcp, web, dhcp.fixed_ips[0]["ip_address"]),
    ):
        contract = tenant.tap(port, monitor, flow="icmp")
        monitor.forget()
        assert traffic.pings(client, address)
        quiet()
        ends = {(p[IP].src, p[IP].dst) for p in map(Ether, monitor.received)}
        assert ends == {(client.ip, address), (address, client.ip)}

        tenant.edit(contract, action="redirect")
        assert holds(lambda c=client, a=address: not traffic.pings(c, a, seconds=1), 3)
        monitor.hand_back()
        assert traffic.pings(client, address)
        monitor.on_tagged = None
        tenant.withdraw()
