"""From sources and a node's topology to all that its switch must hold. Pure."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from flowtap.model.contract import Direction
from flowtap.model.sync import Source, SourceReport
from flowtap_agent import findings, members, routes, stages, tunnel
from flowtap_agent.features import (
    broadcast,
    chain,
    channels,
    guard,
    hold,
    hooks,
    spread,
    switching,
    vitals,
)
from flowtap_agent.flows import Flow
from flowtap_agent.placement import Placement
from flowtap_agent.stages import Chain
from flowtap_agent.topology import Bridge, Firewall, Port, Probe, Settings, Topology

_T = TypeVar("_T")


@dataclass
class Program:
    sections: dict[Hashable, frozenset[Flow]] = field(default_factory=dict)
    """By source port id, local VLAN, pool or name. One that did not change is the same
    object as in the last program."""
    shielded: set[Port] = field(default_factory=set)
    probes: set[Probe] = field(default_factory=set)
    checks: dict[str, vitals.Check] = field(default_factory=dict)
    reports: dict[str, SourceReport] = field(default_factory=dict)

    @property
    def flows(self) -> frozenset[Flow]:
        return frozenset().union(*self.sections.values())


class _Part:
    """What one source adds to a program. It lasts while its placement is the same."""

    def __init__(self, placement: Placement, snooping: bool) -> None:
        self.placement, self.snooping = placement, snooping
        port, source = placement.port, placement.source
        self.destinations = [channel.port_id for channel in source.channels]
        self.flows = _source(placement, [])
        self.report = findings.report(placement, (), snooping)
        self.checks = vitals.checks(placement)
        self.arms = vitals.inline_arms(placement)
        self.shielded = port if placement.shielded else None
        self.listener = broadcast.listener(placement)
        choices = placement.choices.values() if port else ()
        self.pools = {choice.pool for choice in choices if choice.pool}
        self.probes = {
            probe
            for route in placement.routes.values()
            if port and route.address is not None
            for probe in routes.probes(source, route.address)
        }


class Compiler:
    """Compiles, reusing from its last run each result whose inputs are the same."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}
        self._next: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}
        self._topology: Topology | None = None
        self._parts: dict[str, _Part] = {}

    def _reuse(self, key: Hashable, function: Callable[..., _T], *inputs: Any) -> _T:
        known = self._last.get((function, key))
        if known is None or known[0] != inputs:
            known = (inputs, function(*inputs))
        self._next[function, key] = known
        return cast(_T, known[1])

    def compile(
        self,
        sources: Mapping[str, Source],
        topology: Topology,
        earlier: Sequence[Source] = (),
    ) -> Program:
        """`earlier` are replaced versions whose frames may still be in flight."""
        self._next = {}
        program = Program()
        bridge, settings = topology.bridge, topology.settings
        chains = self._renew_parts(sources, topology)
        parts = self._parts

        def add(key: Hashable, build: Callable[..., frozenset[Flow]], *by: Any) -> None:
            program.sections[key] = self._reuse(key, build, *by)

        networks: dict[int, list[broadcast.Listener]] = {}
        pools: set[members.Pool] = set()
        for port_id, part in parts.items():
            program.sections[port_id] = part.flows
            program.reports[port_id] = part.report
            program.checks.update(part.checks)
            program.probes |= part.probes
            pools |= part.pools
            if part.shielded:
                program.shielded.add(part.shielded)
            if part.listener and (vlan := part.listener.port.vlan):
                networks.setdefault(vlan, []).append(part.listener)

        leftovers: dict[str, list[Placement]] = {}
        for source in earlier:
            version = (source.port_id, source.generation)
            old = self._reuse(version, stages.arrange, source)
            placement = _place(source, old, chains, topology)
            leftovers.setdefault(source.port_id, []).append(placement)
        for port_id, versions in leftovers.items():
            present = parts[port_id].placement if port_id in parts else None
            add(port_id, _source, present, versions)

        if program.sections:
            add("chains", _chains, settings)
        if bridge.tunnel is not None and settings.address is not None:
            add("tunnel", _tunnel, bridge.tunnel, settings.address)
        for pool in pools:
            add(pool, spread.pool_flows, pool)
        if arms := {port_id: part.arms for port_id, part in parts.items() if part.arms}:
            askers = vitals.askers((part.placement for part in parts.values()), arms)
            add("vitals", vitals.flows, arms, askers, bridge.tunnel)
        if networks:
            add("switching", _switching, settings, bridge)
        for vlan, listeners in networks.items():
            fan_out = self._reuse(vlan, broadcast.fan_out, vlan, listeners)
            program.sections[vlan] = fan_out.flows
            for port_id, passed in fan_out.cut_short.items():
                placement = parts[port_id].placement
                missed = self._reuse(port_id, broadcast.left_out, placement, passed)
                program.reports[port_id] = self._reuse(
                    port_id, findings.report, placement, missed, bridge.snooping
                )
        if held := [port for port in bridge.ports if port.held]:
            add("held", hold.flows, held)
            program.shielded.update(held)
        self._last = self._next
        return program

    def _renew_parts(
        self, sources: Mapping[str, Source], topology: Topology
    ) -> dict[str, Chain]:
        """Place only the sources that a change can affect. Return all chains."""
        old, snooping = self._parts, topology.bridge.snooping
        changed, chains = set(old.keys() - sources.keys()), {}
        for port_id, source in sources.items():
            known = old[port_id].placement if port_id in old else None
            if known and (known.source is source or known.source == source):
                chains[port_id] = known.chain
            else:
                chains[port_id] = stages.arrange(source)
                changed.add(port_id)
        if topology != self._topology:
            changed.update(sources)
        parts = {}
        for port_id, source in sources.items():
            part = old.get(port_id)
            if (
                not part
                or port_id in changed
                or changed.intersection(part.destinations)
            ):
                placement = _place(source, chains[port_id], chains, topology)
                if not part or (part.placement, part.snooping) != (placement, snooping):
                    part = _Part(placement, snooping)
            parts[port_id] = part
        self._parts, self._topology = parts, topology
        return chains


def _place(
    source: Source, own: Chain, chains: Mapping[str, Chain], topology: Topology
) -> Placement:
    bridge = topology.bridge
    port = bridge.by_id.get(source.port_id)
    watched = {
        c.port_id: chains[c.port_id] for c in source.channels if c.port_id in chains
    }
    modes = {c.channel: m.mode for m in source.monitors for c in m.candidates}
    ways = {
        c.number: routes.find(
            source,
            c,
            topology,
            watched.get(c.port_id, Chain()),
            modes.get(c.number),
        )
        for c in source.channels
    }
    return Placement(
        source,
        own,
        port,
        ways,
        members.choose(source, ways),
        routes.to_itself(source, topology, own),
        {
            port_id: theirs
            for port_id, theirs in watched.items()
            if theirs.operators.towards(Direction.INGRESS)
        },
        topology.settings,
        bridge.tunnel,
        port and topology.uplink(port),
        bridge.mac_aging,
    )


def _source(placement: Placement | None, leftovers: list[Placement]) -> frozenset[Flow]:
    current = placement.chain if placement else Chain()
    flows: list[Iterable[Flow]] = []
    for version in (*leftovers, *filter(None, [placement])):
        flows.append(channels.destination_flows(version))
        if version.port is not None:
            flows.append(channels.return_flows(version, version.port, current))
            redirects = version.chain.redirects(Direction.EGRESS)
            if redirects and guard.needed(version):
                flows.append(guard.flows(version.port))
    if placement is not None and placement.port is not None:
        flows.append(hooks.flows(placement, placement.port))
        flows.append(chain.flows(placement, placement.port))
        if placement.listens:
            flows.append(switching.port_flows(placement, placement.port))
    # Where versions want the same slot, the latest has it.
    return frozenset({flow.slot: flow for flow in itertools.chain(*flows)}.values())


def _chains(settings: Settings) -> frozenset[Flow]:
    flows = {*hooks.resume_flows(), *chain.node_flows(), *channels.node_flows()}
    flows.update(spread.node_flows())
    if settings.firewall is Firewall.HYBRID:
        flows.update(guard.node_flows(settings))
    return frozenset(flows)


def _tunnel(ofport: int, address: str) -> frozenset[Flow]:
    return frozenset(tunnel.flows(ofport, address))


def _switching(settings: Settings, bridge: Bridge) -> frozenset[Flow]:
    return frozenset((*switching.node_flows(settings), *switching.origin_flows(bridge)))
