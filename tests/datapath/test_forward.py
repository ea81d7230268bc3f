import pytest
from scapy.layers.dhcp import DHCP
from scapy.layers.l2 import Ether

from tests.harness import frames, scenarios, switch, traffic
from tests.harness.frames import FROM_VM, TO_VM, tagged, udp
from tests.harness.guest import Trial, check
from tests.harness.waiting import quiet

pytestmark = pytest.mark.cross_section


def test_the_monitor_gets_the_vms_own_capture(demo, town, source, monitor):
    peers = [town.near, town.far, town.rogue_near, town.rogue_far]
    scenarios.forward_copies_everything(demo, source, peers, monitor)


@pytest.mark.parametrize("action", ["forward", "redirect"])
def test_a_tapped_vm_gets_its_lease_and_never_hears_itself(
    lab, demo, tenant, town, action
):
    port = tenant.port(town.net)
    town.remote.hand_back()
    contract = demo.tap(port, town.remote, wait=False, action=action)
    vm = lab.create_vm("leaseholder", port.id, node=1, dhcp=True, wait=False)
    tenant.undo.callback(vm.delete)
    guest = tenant.adopt(vm, "leaseholder", vm.mac, vm.ips, town.net.mtu)
    demo.wait(contract)
    vm.request_lease()

    assert guest.ip in vm.check(["ip", "address"])
    quiet()
    copied = [Ether(frames.untagged(frame)) for frame in town.remote.received]
    kinds = {packet[DHCP].options[0][1] for packet in copied if DHCP in packet}
    assert kinds == {1, 2, 3, 5}, "discover, offer, request and acknowledgement"
    assert not [f for f in guest.received if Ether(f).src == guest.mac]


def test_deliveries(demo, town, monitor):
    web, far = town.web, town.far
    monitor_mac = bytes.fromhex(monitor.mac.replace(":", ""))
    contract = demo.tap(web, monitor, flow="udp", delivery="vlan")
    inward, outward = frames.full_size(far, web), frames.full_size(web, far)
    vlan = contract.vlan_id
    with Trial() as trial:
        trial.send(far, inward, [web, (monitor, tagged(inward, vlan, TO_VM))])
        trial.send(web, outward, [far, (monitor, tagged(outward, vlan, FROM_VM))])

    demo.edit(contract, delivery="mac-rewrite")
    inward, outward = udp(far, web), udp(web, far)
    with Trial() as trial:
        trial.send(far, inward, [web, (monitor, monitor_mac + inward[6:])])
        trial.send(web, outward, [far, (monitor, monitor_mac + outward[6:])])


def test_a_copy_keeps_the_guests_own_tag(demo, town, monitor):
    contract = demo.tap(town.bare, monitor, direction="egress", flow="udp")
    frame = tagged(udp(town.bare, town.far), 77, priority=5)
    check(town.bare, frame, [monitor])

    vlan = demo.edit(contract, delivery="vlan").vlan_id
    frame = tagged(udp(town.bare, town.far), 77, priority=5)
    check(town.bare, frame, [(monitor, tagged(frame, vlan))])


@pytest.mark.parametrize(
    ("direction", "replies", "copied"),
    [
        ("ingress", False, {"request in"}),
        ("ingress", True, {"request in", "reply out"}),
        ("egress", False, {"request out"}),
        ("egress", True, {"request out", "reply in"}),
        ("both", False, {"request in", "request out"}),
        ("both", True, {"request in", "request out", "reply in", "reply out"}),
    ],
)
def test_directions_and_replies(demo, town, direction, replies, copied):
    web, monitor = town.web, town.remote
    demo.tap(
        web, monitor, flow="udp; tp_dst=5080", direction=direction, replies=replies
    )
    with Trial() as trial:
        for peer in (town.near, town.far):
            for way, sender, recipient in (("in", peer, web), ("out", web, peer)):
                for kind, sport, dport in (
                    ("request", 5001, 5080),
                    ("reply", 5080, 5001),
                    ("other", 5002, 5003),
                ):
                    name = f"{kind} {way}"
                    frame = udp(sender, recipient, dport, sport)
                    if name in copied:
                        trial.send(sender, frame, [recipient, monitor], note=name)
                    else:
                        trial.send(sender, frame, [recipient], [monitor], note=name)


def test_what_the_filter_does_not_match_never_reaches_the_monitor(
    demo, town, source, monitor
):
    demo.tap(source, monitor, flow="tcp; tp_dst = 8080")
    monitor.forget()
    scenarios.exercise(source, [town.near, town.far])
    assert monitor.received == []

    traffic.transfer(town.far, source, port=8080)
    quiet()
    assert {8080 in (Ether(f).sport, Ether(f).dport) for f in monitor.received} == {
        True
    }


def test_every_contract_applies_and_one_destination_gets_a_frame_once(demo, town):
    web, near = town.web, town.near
    demo.taps(
        [
            (web, town.local, {"flow": "udp"}),
            (web, town.local, {"flow": "tp_dst=5000"}),
            (web, town.remote, {"flow": "udp; tp_dst=5000-5001"}),
            (near, town.spare, {"flow": "udp"}),
        ]
    )
    with Trial() as trial:
        for sender, recipient in ((web, near), (near, web)):
            everyone = [recipient, town.local, town.spare]
            trial.send(sender, udp(sender, recipient), [*everyone, town.remote])
            trial.send(sender, udp(sender, recipient, 5002), everyone, [town.remote])


def test_a_monitor_may_be_the_peer(demo, town):
    demo.tap(town.web, town.rogue_near, flow="udp")
    frame = udp(town.rogue_near, town.web)
    check(town.rogue_near, frame, [town.web, town.rogue_near])
    frame = udp(town.web, town.rogue_near)
    check(town.web, frame, [town.rogue_near, town.rogue_near])


@pytest.mark.parametrize("action", ["forward", "redirect"])
def test_the_same_mac_on_another_network_is_not_taken(lab, demo, tenant, town, action):
    other = tenant.network()
    twin, beside, across = tenant.vms(
        twin=(other, 1, {"mac_address": town.bare.mac}),
        beside=(other, 1),
        across=(other, 2),
    )
    scenarios.introduce(twin, [beside, across])
    town.local.hand_back()
    demo.tap(town.bare, town.local, action=action)
    watched_vlan = switch.local_vlan(lab.node(1), town.bare.port_id)
    unseen = [town.local, town.bare]
    with Trial() as trial:
        for peer in (beside, across):
            trial.send(peer, udp(peer, twin), [twin], unseen)
            trial.send(peer, scenarios.broadcast(peer), [twin], unseen)
        for frame in (udp(beside, twin), scenarios.broadcast(beside)):
            trial.send(beside, tagged(frame, watched_vlan), misses=unseen)


def test_flow_tables_are_as_before_once_the_contracts_are_gone(lab, demo, town, idle):
    def tables():
        return [switch.flows(node) for node in lab.nodes()]

    before = tables()
    town.remote.hand_back()
    demo.taps(
        [
            (town.web, town.local, {"max_kbps": 1000}),
            (town.bare, town.remote, {"action": "redirect"}),
            (town.far, town.remote, {"delivery": "vlan"}),
        ]
    )
    check(town.bare, udp(town.bare, town.far, src="02:00:00:00:bb:01"), [town.far])
    assert all(now != then for now, then in zip(tables(), before, strict=True))

    demo.delete_contracts()
    switch.assert_idle(*lab.nodes())
    assert tables() == before
    check(town.far, scenarios.broadcast(town.far), [town.bare], [town.remote])
