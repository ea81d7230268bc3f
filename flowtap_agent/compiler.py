"""From sources and a node's topology to all that its switch must hold. Pure."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from flowtap.model.contract import Direction
from flowtap.model.sync import Contract, Source, SourceReport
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


class Compiler:
    """Compiles, reusing from its last run each result whose inputs are the same."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}
        self._next: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}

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
        chains = {
            port_id: self._reuse(port_id, stages.arrange, source)
            for port_id, source in sources.items()
        }
        placements = {
            port_id: self._place(source, chains[port_id], chains, topology)
            for port_id, source in sources.items()
        }
        leftovers: dict[str, list[Placement]] = {}
        for source in earlier:
            old = self._reuse(
                (source.port_id, source.generation), stages.arrange, source
            )
            placement = self._place(source, old, chains, topology)
            leftovers.setdefault(source.port_id, []).append(placement)

        def add(key: Hashable, build: Callable[..., frozenset[Flow]], *by: Any) -> None:
            program.sections[key] = self._reuse(key, build, *by)

        for port_id in placements.keys() | leftovers.keys():
            add(port_id, _source, placements.get(port_id), leftovers.get(port_id, []))
        if program.sections:
            add("chains", _chains, settings)
        if bridge.tunnel is not None and settings.address is not None:
            add("tunnel", _tunnel, bridge.tunnel, settings.address)

        for pool in {
            pool
            for port_id, placement in placements.items()
            for pool in self._reuse(port_id, _pools, placement)
        }:
            add(pool, spread.pool_flows, pool)
        arms = {k: v for k in placements if (v := vitals.inline_arms(placements[k]))}
        if arms:
            askers = vitals.askers(placements.values(), arms)
            add("vitals", vitals.flows, arms, askers, bridge.tunnel)

        networks: dict[int, list[Placement]] = {}
        for placement in placements.values():
            if placement.listens and placement.port and placement.port.vlan:
                networks.setdefault(placement.port.vlan, []).append(placement)
        if networks:
            add("switching", _switching, settings, bridge)
        crowded: set[Contract] = set()
        for vlan, listeners in networks.items():
            fan_out = self._reuse(vlan, broadcast.fan_out, vlan, listeners)
            program.sections[vlan] = fan_out.flows
            crowded |= fan_out.left_out
        if held := [port for port in bridge.ports if port.held]:
            add("held", hold.flows, held)
            program.shielded.update(held)

        for port_id, placement in placements.items():
            missed = crowded and crowded.intersection(placement.source.all_contracts)
            program.reports[port_id] = self._reuse(
                port_id, findings.report, placement, missed, bridge.snooping
            )
            program.checks.update(self._reuse(port_id, vitals.checks, placement))
            if placement.port is None:
                continue
            if placement.shielded:
                program.shielded.add(placement.port)
            for route in placement.routes.values():
                if route.address is not None:
                    program.probes.update(
                        routes.probes(placement.source, route.address)
                    )
        self._last = self._next
        return program

    def _place(
        self,
        source: Source,
        own: Chain,
        chains: Mapping[str, Chain],
        topology: Topology,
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
        version = (source.port_id, source.generation)
        return Placement(
            source,
            own,
            port,
            ways,
            self._reuse(version, members.choose, source, ways),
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


def _pools(placement: Placement) -> set[members.Pool]:
    choices = placement.choices.values() if placement.port else ()
    return {choice.pool for choice in choices if choice.pool}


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
