"""A dead member's traffic goes to another, and comes back when it recovers."""

import contextlib
import os
import signal
import time

import pytest

from tests.harness import appliance, pressure, scenarios, traffic
from tests.harness.frames import udp
from tests.harness.guest import Trial
from tests.harness.monitors import neutron_stopped, taker, until_taken_by
from tests.harness.waiting import holds


def assert_inspected(sent, recipient, monitor):
    assert recipient.copies(sent[0]) and recipient.copies(sent[-1])
    assert not monitor.uninspected(sent, recipient)


def until_it_moves(monitor, member, sender, recipient):
    traffic.until_it_passes(sender, recipient)
    assert taker(monitor, sender, recipient) is member


def test_a_hung_member_is_left_and_taken_back(demo, town, make_monitor):
    web, peer = town.web, town.far
    monitor = make_monitor(demo, town.local, town.remote)
    contract = monitor.watch(web, flow="udp")
    with traffic.stream(peer, web) as sent:
        town.local.on_tagged = None
        until_it_moves(monitor, town.remote, peer, web)
        assert "probes" in monitor.wait(town.local, health="DOWN").health_detail
        assert demo.client.get_flowtap(contract).status == "ACTIVE"
        town.local.hand_back()
        until_taken_by(town.local, monitor, peer, web)
    assert_inspected(sent, web, monitor)
    monitor.wait(town.local, health="UP")


@pytest.mark.cross_section
def test_failure_mode_decides_when_no_member_is_left(demo, town, make_monitor):
    web, peer = town.web, town.far
    monitor = make_monitor(demo, town.local, town.remote)
    closed = monitor.watch(web, flow="udp; tp_dst = 5001")
    opened = monitor.watch(web, flow="udp; tp_dst = 5002", failure_mode="open")
    town.local.on_tagged = town.remote.on_tagged = None
    demo.wait(closed, "DOWN", "Frames are dropped")
    demo.wait(opened, "DOWN", "Frames pass uninspected")
    with Trial() as trial:
        trial.send(peer, udp(peer, web, 5001), misses=[web])
        trial.send(peer, udp(peer, web, 5002), [web], monitor.members)

    town.remote.hand_back()
    demo.wait(closed)
    demo.wait(opened)
    for port in (5001, 5002):
        assert taker(monitor, peer, web, dport=port) is town.remote


@pytest.mark.slow
def test_failover_needs_neither_the_server_nor_the_members_node(
    lab, demo, town, make_monitor
):
    web, peer = town.web, town.near
    monitor = make_monitor(demo, town.local, town.spare, town.remote)
    monitor.watch(web, flow="udp")
    with neutron_stopped(lab), traffic.stream(peer, web) as sent:
        town.local.on_tagged = None
        traffic.until_it_passes(peer, web)
        second = taker(monitor, peer, web)
        (third,) = {town.spare, town.remote} - {second}
        node = lab.node(second.vm.node)
        node.cut_off()
        try:
            until_it_moves(monitor, third, peer, web)
        finally:
            node.reconnect()
        town.local.hand_back()
        until_taken_by(town.local, monitor, peer, web)
    assert_inspected(sent, web, monitor)


@pytest.mark.slow
def test_a_passive_member_on_a_lost_node_is_left(lab, demo, town, make_monitor):
    web, peer = town.web, town.near
    monitor = make_monitor(demo, town.spare, town.remote, mode="passive")
    monitor.watch(web, flow="udp")
    first = taker(monitor, peer, web)
    (second,) = set(monitor.members) - {first}
    node = lab.node(first.vm.node)
    node.cut_off("underlay")
    try:
        until_taken_by(second, monitor, peer, web)
    finally:
        node.reconnect()
    until_taken_by(first, monitor, peer, web)


@pytest.mark.slow
def test_a_restarted_agent_does_not_return_to_a_dead_member(
    lab, demo, town, make_monitor
):
    bare, peer = town.bare, town.rogue_near
    monitor = make_monitor(demo, town.local, town.remote)
    contract = monitor.watch(bare, flow="udp", failure_mode="open")
    scenarios.introduce(bare, [peer])
    town.local.on_tagged = None
    until_it_moves(monitor, town.remote, peer, bare)
    agent, written = lab.service("agent", 1), "FlowTap wrote all its"
    with traffic.stream(peer, bare, rate=50) as sent:
        agent.kill()
        agent.start()
        assert holds(lambda: written in agent.output())
        demo.wait(contract)
    assert {tuple(monitor.takers(frame)) for frame in sent} == {(town.remote,)}
    assert traffic.missing(sent, bare) == 0


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.slow
def test_a_busy_machine_raises_no_false_alarm(lab, demo, town, make_monitor):
    web, peer = town.web, town.near
    monitor = make_monitor(demo, town.local, town.remote)
    monitor.watch(web, flow="udp", failure_mode="open")
    alarms, (sent,) = pressure.endure(lab, monitor.members, [(peer, web)], 30, 200)
    assert alarms == 0
    assert {tuple(monitor.takers(frame)) for frame in sent} == {(town.local,)}
    assert traffic.missing(sent, web) == 0


@pytest.mark.slow
def test_an_agent_that_stands_still_blames_no_member(lab, demo, town, make_monitor):
    monitor = make_monitor(demo, town.local, town.remote)
    monitor.watch(town.web, flow="udp")
    before = pressure.alarms(lab)
    for seconds in (0.15, 0.35, 0.5, 1, 2):
        with stopped(lab.service("agent", 1).pid):
            time.sleep(seconds)
        time.sleep(0.5)
    assert pressure.alarms(lab) == before


@pytest.mark.slow
def test_a_member_that_only_pauses_costs_no_frame(lab, demo, town, make_monitor):
    web, peer = town.web, town.near
    monitor = make_monitor(demo, town.local, town.remote)
    monitor.watch(web, flow="udp", failure_mode="open")
    before = pressure.alarms(lab)
    with appliance.apart(lab, town.local) as process, traffic.stream(peer, web) as sent:
        with stopped(process.pid):
            assert holds(lambda: town.remote.copies(sent[-5]), pause=0.005)
        until_taken_by(town.local, monitor, peer, web)
    assert {(len(web.copies(f)), len(monitor.takers(f))) for f in sent} == {(1, 1)}
    assert_inspected(sent, web, monitor)
    # It was late, and never counted as dead.
    assert pressure.alarms(lab) == before + 1
