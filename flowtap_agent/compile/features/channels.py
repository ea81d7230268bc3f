"""Carry frames to a monitor, and the ones that it hands back to their chain."""

import functools
from collections.abc import Iterator

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap.model.contract import Action as Kind
from flowtap.model.contract import Delivery, Direction, Terms
from flowtap.sync import Channel
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities, tunnel
from flowtap_agent.compile.features import guard, hooks, wires
from flowtap_agent.compile.flows import (
    Action,
    PopVlan,
    PushVlan,
    Resubmit,
    SwitchFlow,
    Term,
    clone,
)
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table, Then
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.stages import Chain
from flowtap_agent.compile.topology import Firewall, SwitchPort


def node_flows() -> Iterator[SwitchFlow]:
    # A second tag under ours would hide the headers from the firewall.
    yield flow(
        Table.RETURNED, priorities.Returned.STILL_TAGGED, [p.HAS_VLAN.equals(1)], []
    )
    for tag_type in p.TAG_TYPES:
        yield flow(
            Table.RETURNED,
            priorities.Returned.STILL_TAGGED,
            [p.ETH_TYPE.equals(tag_type)],
            [],
        )


def send(
    view: SourceView, channel: Channel, terms: Terms, direction: Direction
) -> list[Action]:
    """From the source's node. These actions change the frame."""
    route = view.routes[channel.number]
    with_tag = terms.delivery is Delivery.VLAN
    snaplen = terms.snaplen
    # A frame cannot leave by the port that it came in on, and this one may have
    # come from the monitor or through the tunnel.
    actions: list[Action] = [p.WRITABLE_IN_PORT.load(0)]
    tag = direction if with_tag else None
    if route.exit is not None:
        return actions + _tagging(channel, tag) + tunnel.export(route.exit, snaplen)
    if terms.delivery is Delivery.MAC_REWRITE:
        actions.append(p.ETH_DST.load(p.mac_number(channel.mac)))
    if route.port is not None:
        return actions + _hand_over(view, channel, route.port, tag, snaplen)
    if route.address is not None and view.tunnel is not None:
        kind = tunnel.Kind.TAGGED if with_tag else tunnel.Kind.UNTAGGED
        vni = tunnel.vni(kind, p.bit(direction), channel.number)
        return actions + tunnel.send(view.tunnel, route.address, vni, snaplen)
    return []


def _hand_over(
    view: SourceView,
    channel: Channel,
    monitor: SwitchPort,
    tag: Direction | None,
    snaplen: int | None = None,
) -> list[Action]:
    actions = _tagging(channel, tag)
    if watched := view.watched_destinations.get(channel.port_id):
        # Otherwise a project could send frames through a channel, past the provider's
        # contract on this port.
        enter = functools.partial(
            hooks.enter, watched, monitor.ofport, Direction.INGRESS
        )
        if watched.intercepts(Direction.INGRESS):
            return actions + enter(Then.OUTPUT)
        actions.append(clone(*enter(Then.NOTHING)))
    return [*actions, *wires.output(monitor, snaplen)]


def _tagging(channel: Channel, tag: Direction | None) -> list[Action]:
    if tag is None:
        return []
    assert channel.vlan_id is not None
    return [PushVlan(), p.TCI.load(sum(term[1] for term in _tag(channel.vlan_id, tag)))]


def _tag(vlan_id: int, direction: Direction) -> list[Term]:
    return [*p.tagged(vlan_id), p.TAG_INGRESS.equals(p.bit(direction))]


def _rejoin(channel: Channel, direction: Direction) -> list[Action]:
    return [
        p.CHANNEL.load(channel.number),
        p.INGRESS.load(p.bit(direction)),
        Resubmit(Table.RETURNED),
    ]


def destination_flows(view: SourceView) -> Iterator[SwitchFlow]:
    """For the channels whose monitor is on this node."""
    senders = view.senders
    for channel in view.source.channels:
        route = view.routes[channel.number]
        monitor = route.port
        if monitor is None:
            continue
        kinds = [tunnel.Kind.UNTAGGED] + [tunnel.Kind.TAGGED] * bool(channel.vlan_id)
        for direction in p.DIRECTIONS:
            for kind in kinds:
                tag = direction if kind is tunnel.Kind.TAGGED else None
                actions = _hand_over(view, channel, monitor, tag)
                vni = tunnel.vni(kind, p.bit(direction), channel.number)
                for address in senders:
                    yield flow(
                        Table.TUNNEL,
                        priorities.Tunnel.KNOWN,
                        tunnel.received(address, vni),
                        actions,
                    )
            if channel.vlan_id is None:
                continue
            for arm in route.arms:
                yield flow(
                    ovs.LOCAL_SWITCHING,
                    priorities.HANDED_BACK,
                    [p.IN_PORT.equals(arm.ofport), *_tag(channel.vlan_id, direction)],
                    [PopVlan(), *_way_back(view, channel, direction)],
                )


def _way_back(view: SourceView, channel: Channel, direction: Direction) -> list[Action]:
    node = view.source.node
    if node is not None and node.host == view.settings.host:
        return _rejoin(channel, direction)
    if node is None or node.address is None or view.tunnel is None:
        return []
    vni = tunnel.vni(tunnel.Kind.RETURNED, p.bit(direction), channel.number)
    return tunnel.send(view.tunnel, node.address, vni)


def return_flows(
    view: SourceView, port: SwitchPort, chain: Chain
) -> Iterator[SwitchFlow]:
    """Take back what the source's redirects sent, and go on in `chain`.

    Both directions are taken, since a monitor may answer in the recipient's place.
    """
    stages = view.chain.stages if port.wired else ()
    redirects = (s for s in stages if s.action is Kind.REDIRECT)
    for stage, channel in ((s, c) for s in redirects for c in s.channels):
        address = view.routes[channel.number].address
        for direction in p.DIRECTIONS:
            if address is not None:
                vni = tunnel.vni(tunnel.Kind.RETURNED, p.bit(direction), channel.number)
                arrived = tunnel.received(address, vni)
                yield flow(
                    Table.TUNNEL,
                    priorities.Tunnel.KNOWN,
                    arrived,
                    _rejoin(channel, direction),
                )
            key = [p.CHANNEL.equals(channel.number), p.INGRESS.equals(p.bit(direction))]
            restore: list[Action] = [
                p.FLAGS.load(0),
                p.SOURCE.load(port.ofport),
                p.POSITION.load(chain.after(stage, direction)),
            ]
            for priority, terms, actions in _resume(view, port, direction):
                yield flow(Table.RETURNED, priority, key + terms, restore + actions)


def _resume(
    view: SourceView, port: SwitchPort, direction: Direction
) -> Iterator[tuple[int, list[Term], list[Action]]]:
    """A returned frame meets the source's security groups, whoever made it."""
    assert port.vlan is not None
    step = Resubmit(Table.STEP)
    onward = guard.CHECK if guard.checks(view, direction) else (step,)
    if direction is Direction.EGRESS:
        as_the_vm = [
            p.WRITABLE_IN_PORT.load(port.ofport),
            p.THEN.load(Then.EGRESS),
            p.RETURNED.load(1),
        ]
        yield priorities.Returned.ANY, [], [*as_the_vm, *onward]
        return
    # The native firewall filters no broadcast on its way in, and neither may we.
    yield priorities.Returned.ANY, [], [p.THEN.load(Then.OUTPUT), *onward]
    if view.filtered_by(Firewall.NATIVE):
        actions: list[Action] = [
            p.NEUTRON_PORT.load(port.ofport),
            p.NEUTRON_NETWORK.load(port.vlan),
            p.THEN.load(Then.FIREWALL),
            step,
        ]
        yield priorities.Returned.UNICAST, [p.GROUP_DST.equals(0)], actions
