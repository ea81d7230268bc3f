"""The switch ends up with the wanted flows, whatever it had and whatever fails."""

import random

import pytest

from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import SwitchFlow, joined
from flowtap_agent.switch.connection import SwitchError
from flowtap_agent.switch.counters import Ledger
from flowtap_agent.switch.reconciler import Reconciler
from tests.unit.agent.memory_switch import MemorySwitch


def flow(number, max_kbps=None):
    match = joined([p.CONTRACT.equals(number), p.INGRESS.equals(0)])
    return SwitchFlow(p.Table.METER, 1, match, (), max_kbps=max_kbps)


A, B, C, SHARED = map(flow, range(4))


def sections(**flows):
    return {key: frozenset(each) for key, each in flows.items()}


@pytest.fixture
def switch():
    return MemorySwitch()


@pytest.fixture
def reconciler():
    return Reconciler(Ledger())


def test_an_earlier_agents_flows_are_replaced_in_one_bundle(switch, reconciler):
    switch.flows = {A: None, B: None}
    reconciler.apply(switch, sections(web=[B, C]))
    assert switch.bundles == [(None, {B, C})] and set(switch.flows) == {B, C}


def test_a_change_sends_only_its_difference(switch, reconciler):
    reconciler.apply(switch, sections(web=[A, SHARED], db=[B, SHARED]))
    reconciler.apply(switch, sections(web=[C], db=[B, SHARED]))
    reconciler.apply(switch, sections(web=[C], db=[B, SHARED]))
    assert switch.bundles[1:] == [({A}, {C})]


def test_a_refused_section_stays_as_it_was_and_holds_up_no_other(switch, reconciler):
    reconciler.apply(switch, sections(web=[A]))
    switch.unwelcome = {B}
    assert reconciler.apply(switch, sections(web=[B], db=[C])) == {"web"}
    assert set(switch.flows) == {A, C}
    assert reconciler.apply(switch, sections(web=[SHARED], db=[C])) == set()
    assert set(switch.flows) == {SHARED, C}


def test_a_lost_flow_is_noticed_and_written_again(switch, reconciler):
    wanted = sections(web=[A, B])
    reconciler.apply(switch, wanted)
    assert reconciler.audit(switch)
    del switch.flows[A]
    assert not reconciler.audit(switch)
    reconciler.apply(switch, wanted)
    assert set(switch.flows) == {A, B} and reconciler.rewrites == 2


def test_meters_leave_neutrons_alone_and_go_with_their_flows(switch, reconciler):
    switch.meters = {10: "qos"}
    reconciler.apply(switch, sections(web=[flow(1, 500)]))
    assert switch.meters == {10: "qos", 9: 500}
    Reconciler(Ledger()).apply(switch, sections(web=[flow(1, 700)]))
    assert switch.meters == {10: "qos", 8: 700}


def test_a_refused_flow_leaves_no_meter(switch, reconciler):
    switch.unwelcome = {flow(1, 500)}
    assert reconciler.apply(switch, sections(web=switch.unwelcome)) == {"web"}
    assert switch.meters == {}


@pytest.mark.parametrize("seed", range(20))
def test_any_history_ends_as_a_fresh_start_would(seed):
    chance, switch = random.Random(seed), MemorySwitch(most_meters=100)
    reconciler = Reconciler(Ledger())
    flows = [flow(n, 100 * n if n % 3 == 1 else None) for n in range(9)]
    for _ in range(40):
        wanted = {key: frozenset(chance.sample(flows, 3)) for key in "abc"}
        if chance.random() < 0.2:
            switch.restart()
        if chance.random() < 0.2:
            reconciler = Reconciler(Ledger())
        switch.loses_answer = chance.random() < 0.3
        try:
            reconciler.apply(switch, wanted)
        except SwitchError:
            reconciler.apply(switch, wanted)
        assert set(switch.flows) == frozenset().union(*wanted.values())
        assert switch.meters == {n: f.max_kbps for f, n in switch.flows.items() if n}
