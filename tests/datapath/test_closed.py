"""No frame passes a closed redirect or an unjudged port, whatever has restarted."""

import contextlib
import itertools
import random

import pytest

from flowtap_agent.compile.pipeline import Table
from tests.harness import scenarios, switch, traffic
from tests.harness.frames import udp
from tests.harness.guest import Trial, check
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds, quiet


@pytest.fixture
def wall(demo, town):
    """Its monitor hands nothing back."""
    scenarios.introduce(town.bare, [town.rogue_near])
    return demo.redirect(town.bare, town.local)


def assert_in_force(demo, town, wall):
    demo.wait(wall)
    town.local.hand_back()
    traffic.until_it_passes(town.rogue_near, town.bare)
    traffic.until_it_passes(town.far, town.web)


def test_a_switch_restarts(lab, demo, town, wall):
    with traffic.nothing_passes(town.bare, town.rogue_near):
        lab.service("vswitchd", 1).kill()
        lab.service("vswitchd", 1).start()
        traffic.until_it_passes(town.near, town.rogue_near)
    assert_in_force(demo, town, wall)


@pytest.mark.ovs
def test_a_switch_and_its_agent_restart_without_the_server(lab, demo, town, wall):
    agent, server = lab.service("agent", 1), lab.service("neutron-rpc")
    with traffic.nothing_passes(town.bare, town.rogue_near):
        server.kill()
        agent.kill()
        try:
            lab.service("vswitchd", 1).restart()
            agent.start(wait=False)
            assert holds(lambda: "NORMAL" in str(switch.flows(lab.node(1))))
            quiet()
        finally:
            server.start()
            agent.start()
        traffic.until_it_passes(town.near, town.rogue_near)
    assert_in_force(demo, town, wall)


@pytest.mark.parametrize("agent", ["up", "down"])
def test_a_vm_reboots_softly(lab, demo, town, wall, agent):
    with traffic.nothing_passes(town.bare, town.rogue_near):
        if agent == "down":
            lab.service("agent", 1).kill()
        try:
            town.bare.vm.soft_reboot()
            assert holds(lambda: switch.ofport(lab.node(1), town.bare.port_id) > 0)
            quiet()
        finally:
            lab.service("agent", 1).start()
    assert_in_force(demo, town, wall)


def test_a_new_port_waits_for_its_projects_policy(lab, demo, tenant, town):
    peer = town.rogue_near
    policy = demo.client.create_policy(
        text=f'execute[flowtap:tap(port, "{town.local.port_id}", "", "redirect")] :- '
        'flowtap:port_tags(port, "walled")'
    )
    tenant.undo.callback(demo.client.delete_policy, policy)
    demo.client.wait_for_policy(policy, 120)
    lab.service("ftc").stop()
    try:
        # OVN calls a port up only once it is judged.
        walled, free = tenant.vms(
            wait=lab.options.backend == "ovs", walled=(town.net, 1), free=(town.net, 1)
        )
        tenant.api.set_tags(tenant.api.get_port(walled.port_id), ["walled"])
        with traffic.nothing_passes(free, peer):
            check(town.bare, udp(town.bare, peer), [peer])
        with traffic.nothing_passes(walled, peer):
            lab.service("ftc").start()
            traffic.until_it_passes(free, peer)
    finally:
        lab.service("ftc").start()
    (contract,) = demo.client.flowtaps(owner=policy.id)
    demo.wait(contract)
    check(walled, frame := udp(walled, peer), misses=[peer])
    assert town.local.copies(frame)


def test_only_a_project_with_a_closed_redirect_waits_for_the_server(lab, demo, town):
    with contextlib.closing(Tenant(lab, "alt-demo")) as stranger:
        network = stranger.network(ipv6=False)
        free, friend = stranger.vms(free=(network, 1), friend=(network, 1))
        demo.redirect(town.web, town.local)
        with scenarios.flowtap_unreachable(lab, node=1):
            free.vm.plug()
            traffic.until_it_passes(free, friend)


@pytest.mark.ovs
def test_a_port_migrates_right_after_its_projects_first_redirect(lab):
    with contextlib.closing(Tenant(lab, "alt-demo")) as own:
        net = own.network(ipv6=False)
        vm, peer, wall = own.vms(vm=(net, 1), peer=(net, 2), wall=(net, 1))
        scenarios.introduce(vm, [peer])
        # An idle node would take half a minute to find the server away.
        own.tap(peer, wall, flow="tcp")
        own.redirect(vm, wall)
        with (
            scenarios.flowtap_unreachable(lab, node=2),
            traffic.nothing_passes(vm, peer),
        ):
            vm.vm.migrate(2)


def test_a_flow_that_outranks_a_hook_is_an_error(lab, demo, town, wall):
    rival = f"priority=62000,in_port={switch.ofport(lab.node(1), town.bare.port_id)}"
    ofctl, bridge = ["ovs-ofctl", "-O", "OpenFlow13"], switch.ours(lab.node(1))
    lab.node(1).check([*ofctl, "add-flow", bridge, f"{rival},actions=NORMAL"])
    try:
        demo.wait(wall, "ERROR", "comes before its own")
    finally:
        lab.node(1).check([*ofctl, "--strict", "del-flows", bridge, rival])
    demo.wait(wall)


def test_a_contract_is_not_active_before_the_cache_obeys_it(lab, demo, town):
    bare, peer = town.bare, town.rogue_near
    scenarios.introduce(bare, [peer])
    with traffic.stream(bare, peer):
        lab.node(1).check(["ovs-appctl", "revalidator/pause"])
        try:
            contract = demo.redirect(bare, town.local, wait=False)
            assert holds(lambda: switch.flows(lab.node(1), f"table={Table.CLASSIFY}"))
            quiet()
            status = demo.client.get_flowtap(contract).status
            check(bare, udp(bare, peer), [peer])
        finally:
            lab.node(1).check(["ovs-appctl", "revalidator/resume"])
        demo.wait(contract)
        with Trial() as trial:
            trial.send(bare, udp(bare, peer), misses=[peer])
    assert status == "BUILD"


@pytest.mark.slow
def test_no_cached_flow_outlives_its_contract(demo, town):
    """Filters of different widths leave flows in the cache that overlap."""
    web, choose = town.web, random.Random(1)
    peers = [town.near, town.far, town.rogue_near, town.rogue_far]
    every = set(itertools.product(peers, (5000, 5001, 5002, 5100)))
    filters = {
        "": every,
        "udp": every,
        "udp; tp_dst = 5001": {(peer, 5001) for peer in peers},
        "udp; tp_src = 40000": every,
        f"ip; nw_src = {town.far.ip}": {case for case in every if case[0] is town.far},
    }

    def assert_held(held):
        with Trial() as trial:
            for case in choose.sample(sorted(every, key=str), 12):
                peer, port = case
                way = "misses" if case in held else "reaches"
                trial.send(peer, udp(peer, web, port), **{way: [web]})

    scenarios.introduce(web, peers)
    for flow in choose.choices(list(filters), k=60):
        demo.redirect(web, town.local, flow=flow)
        assert_held(filters[flow])
        demo.withdraw()
        quiet()
        assert_held(set())
