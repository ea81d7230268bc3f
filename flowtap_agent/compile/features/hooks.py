"""Catch a watched port's frames in Neutron's tables, and put them back there.

A hook takes a frame to the port's chain and sets a flag. At the end of the chain
the frame is resubmitted to the table that it was caught in, where the flag lets it
by, so security groups, anti-spoofing, QoS and DVR run as they always do.

Frames that reach the port by the NORMAL action are the subject of `switching`.
"""

from collections.abc import Iterator

from neutron_lib import constants as neutron
from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap.model.contract import Direction
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import (
    Action,
    Output,
    PopVlan,
    Resubmit,
    SwitchFlow,
    Term,
    clone,
)
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table, Then
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.stages import Chain
from flowtap_agent.compile.topology import SwitchPort


def enter(chain: Chain, ofport: int, direction: Direction, then: Then) -> list[Action]:
    return [
        p.SOURCE.load(ofport),
        p.THEN.load(then),
        *chain.start(direction),
        Resubmit(Table.STEP),
    ]


def before_firewall(port: SwitchPort) -> list[Term]:
    return [p.NEUTRON_PORT.equals(port.ofport), p.FIREWALL_DONE.equals(0)]


def resume_flows() -> Iterator[SwitchFlow]:
    # Registers are part of the state that ct() recirculates with. Left as they
    # are, they would cost a set of datapath flows for each contract.
    clear: list[Action] = [register.load(0) for register in p.SCRATCH]
    for then, flag, table in (
        (Then.EGRESS, p.EGRESS_DONE, ovs.LOCAL_SWITCHING),
        (Then.FIREWALL, p.FIREWALL_DONE, ovs.BASE_INGRESS_TABLE),
    ):
        actions = [*clear, flag.load(1), Resubmit(table)]
        yield flow(
            Table.RESUME, priorities.Resume.GO_ON, [p.THEN.equals(then)], actions
        )
    yield flow(
        Table.RESUME,
        priorities.Resume.GO_ON,
        [p.THEN.equals(Then.OUTPUT)],
        [Output(p.SOURCE)],
    )
    yield flow(Table.RESUME, priorities.Resume.DISCARD, [], [])


def flows(view: SourceView, port: SwitchPort) -> Iterator[SwitchFlow]:
    chain = view.chain
    from_port = [p.IN_PORT.equals(port.ofport), p.EGRESS_DONE.equals(0)]
    if view.shielded and not port.wired:
        # Neutron wires a port a moment before it tells us the network. Kept silent
        # until then, the port is not learned, and NORMAL sends it nothing.
        yield flow(ovs.LOCAL_SWITCHING, priorities.EGRESS, from_port, [])
    elif chain.towards(Direction.EGRESS):
        actions = enter(chain, port.ofport, Direction.EGRESS, Then.EGRESS)
        yield flow(ovs.LOCAL_SWITCHING, priorities.EGRESS, from_port, actions)

    if view.settings.hooks_ingress and chain.towards(Direction.INGRESS):
        yield flow(
            ovs.BASE_INGRESS_TABLE,
            priorities.FIREWALL,
            before_firewall(port),
            enter(chain, port.ofport, Direction.INGRESS, Then.FIREWALL),
        )
    if view.listens:
        yield from _shortcuts(view, port)


def _shortcuts(view: SourceView, port: SwitchPort) -> Iterator[SwitchFlow]:
    """Shadow the flows by which Neutron outputs straight to a port."""
    assert port.vlan is not None
    to_port = [
        p.ETH_DST.equals(p.mac_number(view.source.mac)),
        p.SWITCHED.equals(0),
    ]

    def hook(
        table: int, priority: int, terms: list[Term], *untag: Action
    ) -> SwitchFlow:
        then = Then.OUTPUT if view.shielded else Then.NOTHING
        chain = enter(view.chain, port.ofport, Direction.INGRESS, then)
        actions: list[Action] = [clone(*untag, *chain)]
        if not view.shielded:
            actions += [p.SWITCHED.load(1), Resubmit(table)]
        return flow(table, priority, to_port + terms, actions)

    if view.settings.egress_direct:
        table = priorities.direct_table(view.settings)
        yield hook(table, priorities.DIRECT, [p.NEUTRON_NETWORK.equals(port.vlan)])
        yield hook(table, priorities.DIRECT + 1, p.tagged(port.vlan), PopVlan())

    if view.settings.dvr:
        # A frame from another node's router keeps the tag of the physical network.
        untag: tuple[Action, ...] = (PopVlan(),)
        if port.network_type == neutron.TYPE_FLAT:
            routed, untag = [p.HAS_VLAN.equals(0)], ()
        elif port.network_type == neutron.TYPE_VLAN and port.segment:
            routed = p.tagged(port.segment)
        else:
            routed = p.tagged(port.vlan)
        if view.uplink is not None:
            terms = [*routed, p.IN_PORT.equals(view.uplink.ofport)]
            yield hook(ovs.TRANSIENT_TABLE, priorities.DVR + 1, terms, *untag)
        if view.shielded and untag:
            # Neutron's flow would also take a guest's frame that bears the tag.
            yield flow(ovs.TRANSIENT_TABLE, priorities.DVR, to_port + routed, [])
