import itertools

import pytest

from tests.harness import frames, scenarios, traffic
from tests.harness.frames import FROM_VM, TO_VM, tagged, udp
from tests.harness.guest import Trial, check

pytestmark = pytest.mark.cross_section


def test_frames_go_on_only_when_the_monitor_hands_them_back(
    demo, town, source, monitor
):
    peers = [town.near, town.far, town.rogue_near, town.rogue_far]
    scenarios.redirect_holds_everything(demo, source, peers, monitor)


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_one_direction_leaves_the_other_and_unmatched_frames_alone(
    demo, town, source, direction
):
    monitor = town.remote
    terms = {"flow": "udp; tp_dst = 5080", "direction": direction}
    vlan = demo.redirect(source, monitor, **terms).vlan_id
    with Trial() as trial:
        for peer in (town.near, town.far, town.rogue_near):
            for way, sender, recipient in (
                (TO_VM, peer, source),
                (FROM_VM, source, peer),
            ):
                frame = udp(sender, recipient, 5080)
                if (way == TO_VM) == (direction == "ingress"):
                    held = (monitor, tagged(frame, vlan, way))
                    trial.send(sender, frame, [held], [recipient])
                else:
                    trial.send(sender, frame, [recipient], [monitor])
                trial.send(sender, udp(sender, recipient, 5081), [recipient], [monitor])
    scenarios.exercise(source, [town.near, town.far])


def test_both_ends_redirected_through_one_monitor(demo, town, monitor):
    monitor.hand_back()
    vlans = {
        guest: demo.redirect(guest, monitor).vlan_id
        for guest in (town.web, town.near, town.far, town.bare)
    }
    assert len(set(vlans.values())) == len(vlans)
    with Trial() as trial:
        for sender, recipient in itertools.permutations(vlans, 2):
            frame = udp(sender, recipient)
            leaving = (monitor, tagged(frame, vlans[sender], FROM_VM))
            arriving = (monitor, tagged(frame, vlans[recipient], TO_VM))
            trial.send(sender, frame, [leaving, arriving, recipient])
    scenarios.exercise(town.web, [town.near, town.far, town.bare])


@pytest.mark.parametrize("creation", [(0, 1, 2), (2, 1, 0)])
def test_a_chain_runs_in_order_whatever_the_order_of_creation(demo, town, creation):
    web, far = town.web, town.far
    chain = [town.remote, town.local, town.spare]
    visits = []
    for index in creation:
        demo.redirect(web, chain[index], flow="udp", order=10 + index)
        monitor = chain[index]
        monitor.on_tagged = lambda f, m=monitor: (visits.append(m), m.send(f))

    check(web, udp(web, far), [far])
    assert visits == chain
    visits.clear()
    check(far, udp(far, web), [web])
    assert visits == chain[::-1]

    town.local.on_tagged = None
    check(web, udp(web, far), misses=[town.spare, far])


def test_a_forward_sees_what_passed_the_redirects_before_it(demo, town):
    web, far = town.web, town.far
    demo.taps(
        [
            (web, town.local, {"flow": "udp", "order": 10}),
            (web, town.remote, {"flow": "udp", "order": 20, "action": "redirect"}),
            (web, town.spare, {"flow": "udp", "order": 30}),
        ]
    )
    with Trial() as trial:
        trial.send(web, udp(web, far), [town.local], [town.spare, far])
        trial.send(far, udp(far, web), [town.spare], [town.local, web])


def test_a_monitor_answers_in_the_recipients_place(demo, town, monitor):
    web, far = town.web, town.far
    vlan = demo.redirect(web, monitor, flow="udp").vlan_id
    request = udp(far, web, dport=5100, sport=5101)
    check(far, request, [(monitor, tagged(request, vlan, TO_VM))], [web])
    answer = udp(web, far, dport=5101, sport=5100)
    check(monitor, tagged(answer, vlan, FROM_VM), [(far, answer)], [web, monitor])


@pytest.mark.parametrize("node", [1, 3])
def test_failure_mode_decides_when_the_destination_is_lost(demo, tenant, town, node):
    web, far = town.web, town.far
    (monitor,) = tenant.vms(mortal=(town.quarters, node))
    closed, opened = (
        demo.redirect(web, monitor, flow=f"udp; tp_dst={port}", failure_mode=mode)
        for port, mode in ((5001, "closed"), (5002, "open"))
    )

    def assert_failed(cause):
        demo.wait(closed, "DOWN", cause)
        demo.wait(opened, "DOWN", cause)
        traffic.until_it_passes(far, web, 5002)
        with Trial() as trial:
            for sender, recipient in ((far, web), (web, far)):
                trial.send(sender, udp(sender, recipient, 5001), misses=[recipient])
                trial.send(sender, udp(sender, recipient, 5002), [recipient])

    monitor.vm.unplug()
    assert_failed("destination")

    monitor.vm.plug()
    demo.wait(closed)
    demo.wait(opened)
    check(far, udp(far, web, 5002), misses=[web])

    tenant.admin.delete_port(monitor.port_id)
    assert_failed("deleted")

    town.spare.hand_back()
    vlan = demo.edit(closed, dst_port_id=town.spare.port_id).vlan_id
    frame = udp(far, web, 5001)
    check(far, frame, [web, (town.spare, tagged(frame, vlan, TO_VM))])


def test_editing_under_load_loses_nothing_and_lets_nothing_by(demo, town, idle):
    web, far = town.web, town.far
    monitors = [town.local, town.remote, town.spare]
    for monitor in monitors:
        monitor.hand_back()
    contract = demo.redirect(web, town.local, flow="udp")
    with traffic.stream(far, web) as inward, traffic.stream(web, far) as outward:
        demo.edit(contract, flow="udp; tp_dst = 5000")
        for monitor in (town.remote, town.spare, town.local):
            demo.edit(contract, dst_port_id=monitor.port_id)
        demo.edit(contract, order=7, failure_mode="open")
        demo.edit(contract, dst_port_id=town.remote.port_id)
    for sent, recipient in ((inward, web), (outward, far)):
        assert {len(recipient.copies(frame)) for frame in sent} == {1}
        assert all(any(m.copies(frame) for m in monitors) for frame in sent)
        assert all(traffic.missing(sent, m) < len(sent) for m in monitors)


def test_deleting_a_redirect_under_load_loses_nothing(lab, demo, town, idle, source):
    town.remote.hand_back()
    contract = demo.redirect(source, town.remote)
    if lab.options.backend == "ovn":
        # Soon after its last contract, a port is interrupted to leave our bridge.
        demo.tap(source, town.local, flow="sctp")
    with traffic.stream(town.far, source) as sent:
        demo.client.delete_flowtap(contract)
        traffic.until_it_passes(town.far, source, unseen_by=town.remote)
    assert traffic.missing(sent, source) == 0


@pytest.mark.ovs
def test_a_redirected_vms_traffic_is_not_flooded_to_its_neighbours(lab, demo, town):
    bare, peer = town.bare, town.rogue_far
    town.local.hand_back()
    demo.redirect(bare, town.local)
    lab.node(1).check(["ovs-appctl", "fdb/flush", "br-int"])
    check(peer, udp(peer, bare), [bare])
    check(bare, frames.udp(bare, peer), [peer], [town.rogue_near])
