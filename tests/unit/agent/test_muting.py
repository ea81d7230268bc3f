"""A new port is silent exactly while it may need flows that the switch lacks."""

import types

import pytest

from flowtap import sync
from flowtap.model.contract import Action, Terms
from flowtap_agent.compile.topology import Bridge, SwitchPort
from flowtap_agent.ovs.doorway import Doorway
from flowtap_agent.ovs.mute import Mute
from flowtap_agent.switch.connection import SwitchError
from flowtap_agent.sync.arrivals import Arrivals
from flowtap_agent.sync.state import State
from tests.unit.agent.memory_switch import MemorySwitch


def node(guarded=(), action=None):
    switch, mute, state, calls = MemorySwitch(), Mute(), State(Arrivals(guarded)), []
    if action:
        contract = sync.Contract("c", 1, 1, Terms(action=action))
        source = sync.Source("vm", 1, "", 1450, False, None, (), (), (contract,))
        state.update(["vm"], [source])
    doorway = Doorway(
        types.SimpleNamespace(latest=switch),
        mute,
        state,
        lambda: calls.append("server"),
        lambda: calls.append("enforcer"),
    )
    return types.SimpleNamespace(**locals())


@pytest.mark.parametrize(
    ("guarded", "action", "is_new", "is_silent"),
    [
        ([], None, True, False),
        ([], Action.FORWARD, True, False),
        ([], Action.REDIRECT, True, True),
        ([], Action.REDIRECT, False, True),
        (["shop"], None, True, True),
        (["shop"], None, False, False),
    ],
)
def test_which_ports_are_silenced(guarded, action, is_new, is_silent):
    here = node(guarded, action)
    here.doorway.port_plugged("vm", 7, is_new)
    assert here.switch.silent == here.mute.ofports == ({7} if is_silent else set())
    assert ("enforcer" in here.calls) == is_silent


def test_a_port_of_another_project_is_let_in_without_the_server():
    here = node(["shop"])
    here.doorway.port_plugged("vm", 7, True)
    here.doorway.port_plugged("other", 8, True)
    here.doorway.let_in("other", 8)
    assert here.switch.silent == {7} and here.state.arrivals.anonymous == {"vm"}


def test_a_port_is_not_forgotten_while_the_switch_is_away():
    here = node(["shop"])
    here.doorway.port_plugged("vm", 7, True)
    here.switch.is_gone = True
    with pytest.raises(SwitchError):
        here.mute.release(here.switch, [7])
    here.doorway.let_in("vm", 7)
    assert here.mute.ofports == {7}
    here.switch.is_gone = False
    here.mute.release(here.switch, here.mute.ofports)
    assert not here.switch.silent and not here.mute.ofports


def test_only_neutrons_silent_ports_are_taken_over():
    switch, mute = MemorySwitch(), Mute()
    switch.silent = {1, 2}
    ports = SwitchPort("tap", 1, 5, "vm"), SwitchPort("operators", 2, None)
    mute.adopt(switch, Bridge((*ports, SwitchPort("loud", 3, 5, "other"))))
    mute.release(switch, mute.ofports)
    assert switch.silent == {2}
