"""Find the watched ports to which Neutron's NORMAL action would give a frame.

NORMAL has no hook of its own, so just ahead of it we work out what it is about to
do: the frame's network from its port of arrival, then the recipient from the
address. A port that only forwards gets its chain run on a copy. A *shielded* port,
one with an ingress redirect, is served by us alone: we take its unicast away from
NORMAL, and its ``no-flood`` flag keeps NORMAL's floods from it.
"""

from collections.abc import Iterator

from flowtap.model.contract import Direction
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.features import hooks
from flowtap_agent.compile.flows import (
    TO_NORMAL,
    Action,
    Learn,
    Move,
    Output,
    PopVlan,
    Resubmit,
    SwitchFlow,
    clone,
)
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table, Then
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.topology import Bridge, Settings, SwitchPort

ADOPTED_MACS = 1024
_ADOPTION_COOKIE = p.COOKIE | 1 << 16

# Link-local control protocols, which NORMAL never forwards.
_RESERVED = (
    (0x0180_C200_0000, 0xFFFF_FFFF_FFF0),
    (0x0100_0CCC_CCC0, 0xFFFF_FFFF_FFF8),
    (0x00E0_2B00_0000, 0xFFFF_FFFF_FFFB),
    (0x00E0_2B00_0006, 0xFFFF_FFFF_FFFF),
    (0x0100_0CCD_CDCD, 0xFFFF_FFFF_FFFF),
    (0x0100_0C00_0000, 0xFFFF_FFFF_FFFF),
)


def _adopt(ofport: int, seconds: int) -> Learn:
    return Learn(
        Table.ADOPTED,
        cookie=_ADOPTION_COOKIE | ofport,
        seconds=seconds,
        same=(p.NETWORK, p.MAC),
        fixed=(),
        then=p.SOURCE.load(ofport),
        limit=ADOPTED_MACS if ofport else 0,
        succeeded=p.LEARNED,
    )


def node_flows(settings: Settings) -> Iterator[SwitchFlow]:
    for table, priority in priorities.normal_flows(settings).items():
        actions = (p.SWITCHED.load(1), Resubmit(Table.ORIGIN), Resubmit(table))
        yield flow(table, priority + 1, [p.SWITCHED.equals(0)], actions)
        yield flow(table, priority + 1, [p.SWITCHED.equals(1), p.TAKEN.equals(1)], [])

    # A port that we do not know yet is on network 0.
    yield flow(
        Table.ORIGIN,
        priorities.Origin.UNKNOWN_PORT,
        [],
        [p.NETWORK.load(0), Resubmit(Table.SWITCH)],
    )
    switch: list[Action] = [p.LEARNED.load(1)]
    for address, table in ((p.ETH_SRC, Table.SENDER), (p.ETH_DST, Table.RECIPIENT)):
        switch += [Move(address, p.MAC), p.SOURCE.load(0)]
        switch += [Resubmit(Table.ADOPTED), Resubmit(table)]
    yield flow(Table.SWITCH, priorities.Switch.LOOK_UP, [], switch)
    # NORMAL drops these before it learns from them. So must we, or we would
    # disagree with it about where a MAC is.
    for value, mask in _RESERVED:
        yield flow(
            Table.SWITCH,
            priorities.Switch.NEVER_SWITCHED,
            [(p.ETH_DST.field, value, mask)],
            [],
        )
    for tag_type in p.TAG_TYPES:
        half_a_tag = [p.HAS_VLAN.equals(0), p.ETH_TYPE.equals(tag_type)]
        yield flow(Table.SWITCH, priorities.Switch.NEVER_SWITCHED, half_a_tag, [])

    # Whoever else sends from an adopted MAC takes it back, as with NORMAL.
    yield flow(Table.SENDER, priorities.Sender.NOT_ADOPTED, [p.SOURCE.equals(0)], [])
    yield flow(Table.SENDER, priorities.Sender.TAKE_BACK, [], [_adopt(0, seconds=1)])
    # NORMAL must not learn a MAC that we had no room for.
    yield flow(
        Table.RECIPIENT,
        priorities.Recipient.NO_ROOM_TO_LEARN,
        [p.LEARNED.equals(0)],
        [p.TAKEN.load(1)],
    )


def origin_flows(bridge: Bridge) -> Iterator[SwitchFlow]:
    """Tell a frame's network as NORMAL does, so that a guest's tag counts for nil."""
    switch = Resubmit(Table.SWITCH)
    for port in bridge.ports:
        arrival = p.IN_PORT.equals(port.ofport)
        if port.vlan is None:
            terms = [arrival, p.HAS_VLAN.equals(1)]
            yield flow(
                Table.ORIGIN,
                priorities.Origin.KNOWN_PORT,
                terms,
                [Move(p.VLAN_ID, p.NETWORK), switch],
            )
        else:
            terms = [arrival, p.VLAN_ID.equals(0)]
            yield flow(
                Table.ORIGIN,
                priorities.Origin.KNOWN_PORT,
                terms,
                [p.NETWORK.load(port.vlan), switch],
            )


def port_flows(view: SourceView, port: SwitchPort) -> Iterator[SwitchFlow]:
    assert port.vlan is not None
    mac = p.mac_number(view.source.mac)
    own = p.IN_PORT.equals(port.ofport)
    source = p.SOURCE.equals(port.ofport)
    network = p.NETWORK.equals(port.vlan)

    # A guest can draw frames to itself by sending from another MAC.
    yield flow(
        Table.SENDER,
        priorities.Sender.OWN_MAC,
        [own, p.ETH_SRC.equals(mac), p.SOURCE.equals(0)],
        [],
    )
    seconds = min(view.mac_aging + 30, 0xFFFF)
    yield flow(
        Table.SENDER, priorities.Sender.ADOPT, [own], [_adopt(port.ofport, seconds)]
    )

    deliver: list[Action] = [enter(port)]
    if view.shielded:
        deliver.append(p.TAKEN.load(1))
        stranger = [p.NETWORK.equals(0), p.ETH_DST.equals(mac)]
        yield flow(
            Table.RECIPIENT, priorities.Recipient.OWN_MAC, stranger, [p.TAKEN.load(1)]
        )
    for priority, terms in (
        (priorities.Recipient.ADOPTED_MAC, [source]),
        (priorities.Recipient.OWN_MAC, [p.ETH_DST.equals(mac)]),
    ):
        yield flow(Table.RECIPIENT, priority, [network, *terms], deliver)
        if view.shielded:
            # NORMAL must still learn where the sender is, or it floods the replies.
            # It does from a frame addressed to its own sender, and outputs nothing.
            teach = clone(Move(p.ETH_SRC, p.ETH_DST), Output(TO_NORMAL))
            terms = [network, *terms, p.GROUP_SRC.equals(0)]
            yield flow(Table.RECIPIENT, priority + 1, terms, [teach, *deliver])

    then = Then.OUTPUT if view.shielded else Then.NOTHING
    chain = hooks.enter(view.chain, port.ofport, Direction.INGRESS, then)
    yield flow(Table.ENTER, priorities.Enter.OWN_FRAME, [source, own], [])
    yield flow(
        Table.ENTER,
        priorities.Enter.CHAIN,
        [source, p.HAS_VLAN.equals(1)],
        [PopVlan(), *chain],
    )
    yield flow(
        Table.ENTER, priorities.Enter.CHAIN, [source, p.HAS_VLAN.equals(0)], chain
    )


def enter(port: SwitchPort, *first: Action) -> Action:
    return clone(*first, p.SOURCE.load(port.ofport), Resubmit(Table.ENTER))
