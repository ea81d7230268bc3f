"""The ways of a probe to a member, and back to the node that asked.

Each node probes for itself the members that it may use, so a verdict needs neither
the server nor the member's agent. A probe reaches an inline member as any frame does.
Its destination MAC names the asker, to which the member's switch returns it.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap.model.monitor import PROBE_SOURCE, Mode
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities, tunnel
from flowtap_agent.compile.flows import (
    TO_CONTROLLER,
    Action,
    Output,
    PushVlan,
    Resubmit,
    SwitchFlow,
)
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.routes import Route
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.topology import SwitchPort

IS_PROBE = p.ETH_SRC.equals(p.mac_number(PROBE_SOURCE))

# What a member may hand back as probes, for each node that asks. The rest is lost,
# so that a tenant's appliance cannot flood the agents.
_KBPS_AN_ASKER = 16
_FEWEST_ASKERS = 4


@dataclass(frozen=True)
class Check:
    """How to probe one member."""

    asker: int
    actions: tuple[Action, ...]


def _mac_of(address: str | None) -> int:
    """None stands for the member's own node."""
    return int.from_bytes(b"\x02" + hashlib.sha256(str(address).encode()).digest()[:5])


def _at_hand(port: SwitchPort) -> Check:
    # Any tag will do, since the source address alone brings a probe back.
    tci = sum(value for _, value, _ in p.tagged(1))
    return Check(_mac_of(None), (PushVlan(), p.TCI.load(tci), Output(port.ofport)))


def checks(view: SourceView) -> dict[str, Check]:
    """By the id of the member's port."""
    source, found = view.source, {}
    if arms := inline_arms(view):
        found[source.port_id] = _at_hand(arms[0])
    if view.port is None:
        return found
    by_number = {channel.number: channel for channel in source.channels}
    for monitor in source.monitors:
        for candidate in monitor.candidates:
            route = view.routes[candidate.channel]
            if check := _check(view, monitor.mode, candidate.channel, route):
                found[by_number[candidate.channel].port_id] = check
    return found


def _check(view: SourceView, mode: Mode, number: int, route: Route) -> Check | None:
    if route.port is not None:
        return _at_hand(route.port) if mode is Mode.INLINE else None
    if route.address is None or view.tunnel is None or not route.expected:
        return None
    # For a passive member it is enough that its node answers.
    through = tunnel.vni(tunnel.Kind.TAGGED, 0, number)
    vni = through if mode is Mode.INLINE else tunnel.vni(tunnel.Kind.PROBE, 0)
    actions = tunnel.send(view.tunnel, route.address, vni)
    return Check(_mac_of(view.settings.address), tuple(actions))


def inline_arms(view: SourceView) -> tuple[SwitchPort, ...]:
    """The ports of the inline member that this source is, if it is plugged here."""
    member, route = view.source.member, view.as_member
    return route.arms if member and route and member.mode is Mode.INLINE else ()


def askers(
    views: Iterable[SourceView], members: Collection[str]
) -> dict[str, set[str]]:
    """The addresses of the other nodes that may probe each of these members."""
    found: dict[str, set[str]] = {port_id: set() for port_id in members}
    for view in views:
        for channel in view.source.channels:
            if channel.port_id in found:
                found[channel.port_id] |= view.senders
    return found


def flows(
    arms: Mapping[str, tuple[SwitchPort, ...]],
    asked_by: Mapping[str, set[str]],
    tunnel_port: int | None,
) -> frozenset[SwitchFlow]:
    """For the inline members on this node."""
    returns = (f for id in arms for f in _returns(arms[id], len(asked_by[id]) + 1))
    answers = _answers(set().union(*asked_by.values()), tunnel_port)
    return frozenset((*returns, *answers))


def _returns(arms: tuple[SwitchPort, ...], askers: int) -> Iterator[SwitchFlow]:
    key = arms[0].ofport
    for arm in arms:
        yield flow(
            ovs.LOCAL_SWITCHING,
            priorities.RETURNED_PROBE,
            [p.IN_PORT.equals(arm.ofport), IS_PROBE],
            [p.CONTRACT.load(key), Resubmit(Table.METER)],
        )
    # The rate changes in steps, since each new rate needs a new meter.
    room = 1 << (max(askers, _FEWEST_ASKERS) - 1).bit_length()
    # No source: a frame in a chain cannot be taken for a probe here.
    terms = [p.SOURCE.equals(0), p.CONTRACT.equals(key), p.INGRESS.equals(0)]
    onward = [Resubmit(Table.ANSWER)]
    yield flow(
        Table.METER,
        priorities.Meter.PROBE,
        terms,
        onward,
        max_kbps=room * _KBPS_AN_ASKER,
    )


def _answers(addresses: set[str], tunnel_port: int | None) -> Iterator[SwitchFlow]:
    ours = [p.ETH_DST.equals(_mac_of(None))]
    yield flow(Table.ANSWER, priorities.ONLY, ours, [Output(TO_CONTROLLER)])
    if tunnel_port is None:
        return
    for address in addresses:
        actions = tunnel.send(tunnel_port, address, tunnel.vni(tunnel.Kind.PROBE, 1))
        yield flow(
            Table.ANSWER, priorities.ONLY, [p.ETH_DST.equals(_mac_of(address))], actions
        )
