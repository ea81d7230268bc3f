"""No fault ends a contract silently, and everything converges unaided."""

import contextlib
import os
import signal
import types
import uuid

import pytest

from flowtap_agent.compile.pipeline import Table
from tests.harness import scenarios, switch, traffic
from tests.harness.frames import udp
from tests.harness.guest import Trial, check
from tests.harness.waiting import eventually, holds

HELD, FREE = 5000, 5001


@pytest.fixture
def watched(demo, town):
    """A redirect and a forward, both from node 1 to node 3."""
    town.remote.hand_back()
    redirect = demo.redirect(town.bare, town.remote, flow=f"udp; tp_dst = {HELD}")
    forward = demo.tap(town.web, town.remote, flow="udp")
    scenarios.introduce(town.bare, [town.far])
    return types.SimpleNamespace(redirect=redirect, forward=forward)


@contextlib.contextmanager
def nothing_is_lost(town):
    with (
        traffic.stream(town.rogue_near, town.bare, rate=50) as redirected,
        traffic.stream(town.web, town.rogue_near, rate=50) as copied,
    ):
        yield
    assert traffic.missing(redirected, town.remote) == 0
    assert traffic.missing(redirected, town.bare) == 0
    assert traffic.missing(copied, town.remote) == 0


def assert_recovered(demo, town, watched):
    demo.wait(watched.redirect)
    demo.wait(watched.forward)
    traffic.until_it_passes(town.rogue_far, town.bare)
    traffic.until_it_passes(town.far, town.web)
    town.remote.on_tagged = None
    with Trial() as trial:
        trial.send(town.far, udp(town.far, town.web), [town.web, town.remote])
        for peer in (town.rogue_near, town.rogue_far):
            trial.send(peer, udp(peer, town.bare), misses=[town.bare])
            trial.send(peer, scenarios.broadcast(peer), misses=[town.bare])
            trial.send(peer, udp(peer, town.bare, FREE), [town.bare])
    town.remote.hand_back()


def assert_changes_arrive(demo, town):
    demo.tap(town.near, town.spare, flow="udp")
    check(town.far, udp(town.far, town.near), [town.spare])


@pytest.mark.cross_section
def test_an_agent_restart_loses_no_frame(lab, demo, town, watched):
    agents = [lab.service("agent", node) for node in (1, 3)]
    bare, peer, adopted = town.bare, town.rogue_near, "02:00:00:00:ee:05"
    done = "cleanup stale flows" if lab.options.backend == "ovs" else "wrote all its"

    def have_cleaned_up():
        """Neutron deletes the flows of unknown cookies at its second port event.

        A new VM would not do as one. While the userspace switch reads its node's routes
        again for a new device, it drops frames from all tunnels, Neutron's too.
        """
        for guest in (town.local, town.remote):
            demo.api.update_port(guest.port_id, description=uuid.uuid4().hex)
        return all(done in agent.output() for agent in agents)

    check(bare, udp(bare, peer, FREE, src=adopted), [peer])
    with nothing_is_lost(town):
        agents[0].kill()
        agents[1].stop()
        for agent in agents:
            agent.start(wait=False)
        for agent in agents:
            agent.start()
        assert holds(have_cleaned_up, pause=1)
    # What the switch had learned is still there.
    frame = udp(peer, bare, dst=adopted)
    check(peer, frame, [bare])
    assert town.remote.copies(frame)
    assert_recovered(demo, town, watched)


@pytest.mark.slow
def test_counters_survive_restarts(lab, demo, town):
    contract = demo.tap(
        town.bare, town.local, flow="udp; tp_dst=5000", direction="egress"
    )
    total = 0
    for service in (None, "agent", "vswitchd"):
        if service:
            lab.service(service, 1).restart()
            traffic.until_it_passes(town.bare, town.rogue_far, FREE)
            assert holds(lambda: switch.flows(lab.node(1), f"table={Table.CLASSIFY}"))
            demo.wait(contract)
        for _ in range(5):
            check(town.bare, udp(town.bare, town.rogue_near), [town.local])
        total += 5
        demo.assert_counts(contract, "egress", packets=total)


def test_contracts_outlive_a_stop_of_the_whole_control_plane(lab, demo, town, watched):
    names = ["mariadb", "rabbitmq", "neutron-rpc", "neutron-api"]
    with nothing_is_lost(town):
        for name in names[::-1]:
            lab.service(name).stop()
        for name in names:
            lab.service(name).start(wait=name == "mariadb")
        for name in names:
            lab.service(name).start()
        assert_changes_arrive(demo, town)
    assert_recovered(demo, town, watched)


@pytest.mark.parametrize("name", ["mariadb", "rabbitmq", "neutron-rpc", "neutron-api"])
def test_contracts_outlive_each_killed_service(lab, demo, town, watched, name):
    with nothing_is_lost(town):
        lab.service(name).kill()
        unheard = name in ("rabbitmq", "neutron-rpc")
        if unheard:
            # Its messages are lost.
            contract = demo.tap(town.far, town.spare, flow="tcp", wait=False)
        lab.service(name).start()
        if unheard:
            demo.wait(contract)
        assert_changes_arrive(demo, town)
    assert_recovered(demo, town, watched)


@pytest.mark.parametrize(("node", "how"), [(1, "kill"), (3, "stop")])
def test_a_switch_restart_is_reported_and_repaired(lab, demo, town, watched, node, how):
    getattr(lab.service("vswitchd", node), how)()
    try:
        demo.wait(watched.redirect, "DOWN")
        demo.wait(watched.forward, "DOWN")
    finally:
        lab.service("vswitchd", node).start()
    assert_recovered(demo, town, watched)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_an_ovsdb_restart_loses_no_frame(lab, demo, town, watched, how):
    with nothing_is_lost(town):
        getattr(lab.service("ovsdb-server", 1), how)()
        lab.service("ovsdb-server", 1).start()
        assert_changes_arrive(demo, town)
    assert_recovered(demo, town, watched)


@pytest.mark.ovs
def test_a_new_port_is_held_until_its_contracts_are_known(lab, demo, tenant, town):
    peer = town.rogue_near
    vm, secured = tenant.vms(late=(town.net, 1), safe=(town.net, 1, {"secured": True}))
    demo.redirect(town.web, town.local)
    guarded = "get", "Bridge", "br-int", "external_ids"
    assert holds(lambda: demo.project_id in lab.node(1).vsctl(*guarded))
    with scenarios.flowtap_unreachable(lab, node=1):
        for guest in (vm, secured):
            guest.vm.plug()
            # The firewall is not kept waiting.
            firewall = f"table=60,in_port={switch.ofport(lab.node(1), guest.port_id)}"
            assert holds(lambda match=firewall: switch.flows(lab.node(1), match))
        with Trial() as trial:
            for guest in (vm, secured):
                trial.send(guest, udp(guest, peer), misses=[peer])
                trial.send(peer, udp(peer, guest), misses=[guest])
                trial.send(peer, scenarios.broadcast(peer), [town.bare], [guest])
    for guest in (vm, secured):
        traffic.until_it_passes(guest, peer)
    demo.delete_contracts()
    switch.assert_idle(lab.node(1))


def test_a_hung_switch_is_reported(lab, demo, town, watched):
    os.kill(lab.service("vswitchd", 1).pid, lab.node(1).pause_signal)
    try:
        demo.wait(watched.forward, "DOWN", "not answering")
    finally:
        os.kill(lab.service("vswitchd", 1).pid, signal.SIGCONT)
    assert_recovered(demo, town, watched)


def test_a_node_cut_off_keeps_its_contracts_and_catches_up(lab, demo, town, watched):
    with nothing_is_lost(town):
        lab.node(1).cut_off("control")
        try:
            demo.client.update_flowtap(watched.redirect, flow="udp")
            demo.client.update_flowtap(watched.redirect, flow=f"udp; tp_dst = {HELD}")
            added = demo.tap(town.near, town.spare, flow="udp", wait=False)
            demo.wait(watched.forward, "DOWN")
            assert demo.client.get_flowtap(added).status != "ACTIVE"
        finally:
            lab.node(1).reconnect()
        demo.wait(added)
    check(town.far, udp(town.far, town.near), [town.spare])
    assert_recovered(demo, town, watched)


@pytest.mark.parametrize(
    "damage",
    ["hook", "all ours", "one match", pytest.param("no-flood", marks=pytest.mark.ovs)],
)
def test_damage_by_hand_is_repaired(lab, demo, town, idle, watched, damage):
    node = lab.node(1)

    def state():
        return switch.flows(node, switch.OURS), switch.unflooded_ports(node)

    before = state()
    delete = ["ovs-ofctl", "-O", "OpenFlow13", "del-flows", switch.ours(node)]
    node.check(
        {
            "hook": [*delete, f"{switch.OURS},table=0"],
            "all ours": [*delete, switch.OURS],
            "one match": [*delete, f"table={Table.CLASSIFY},udp,tp_dst={HELD}"],
            "no-flood": ["ovs-ofctl", "mod-port", "br-int", *before[1][:1], "flood"],
        }[damage]
    )

    def repaired():
        assert state() == before

    eventually(repaired)
    assert_recovered(demo, town, watched)


def test_a_closed_underlay_port_is_the_cause(lab, demo, town, watched):
    opened = demo.redirect(town.near, town.remote, flow="udp", failure_mode="open")
    lab.node(3).block_udp(4790)
    try:
        for contract in (watched.redirect, watched.forward, opened):
            demo.wait(contract, "DOWN", "underlay blocks")
        with Trial() as trial:
            trial.send(town.far, udp(town.far, town.near), [town.near])
            trial.send(town.far, udp(town.far, town.bare), misses=[town.bare])
    finally:
        lab.node(3).unblock_udp(4790)
    demo.wait(opened)
    assert_recovered(demo, town, watched)
