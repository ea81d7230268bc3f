"""From sources and a node's topology to all that its switch must hold. Pure."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from flowtap.model.contract import Direction
from flowtap.sync import Book, Contract, Source, SourceReport
from flowtap_agent.compile import members, routes, stages, statuses, tunnel
from flowtap_agent.compile.features import (
    broadcast,
    capture,
    chain,
    channels,
    guard,
    hold,
    hooks,
    lookups,
    member_probes,
    spread,
    switching,
    wires,
)
from flowtap_agent.compile.flows import SwitchFlow
from flowtap_agent.compile.isolation import node as isolation
from flowtap_agent.compile.isolation import peers, ward
from flowtap_agent.compile.isolation.profile import Profile
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.stages import Chain
from flowtap_agent.compile.topology import (
    Bridge,
    Probe,
    Settings,
    SwitchPort,
    Topology,
)

_T = TypeVar("_T")


class Judging(NamedTuple):
    contract_id: str
    profile: Profile


@dataclass
class Program:
    sections: dict[Hashable, frozenset[SwitchFlow]] = field(default_factory=dict)
    """By source port id, local VLAN, pool, wire, profile, address set or name. One
    that did not change is the same object as in the last program."""
    shielded: set[SwitchPort] = field(default_factory=set)
    probes: set[Probe] = field(default_factory=set)
    checks: dict[str, member_probes.Check] = field(default_factory=dict)
    reports: dict[str, SourceReport] = field(default_factory=dict)
    judging: Mapping[int, Judging] = field(default_factory=dict)
    """By the number of each contract whose rules the switch enforces."""
    books: Mapping[str, int] = field(default_factory=dict)
    """The revision of each address book."""
    askers: Mapping[int, lookups.Asker] = field(default_factory=dict)
    """By the number of each contract for which its port's DNS is read."""
    captures: Mapping[int, Contract] = field(default_factory=dict)
    """By their numbers."""
    teams: set[members.Team] = field(default_factory=set)

    @property
    def is_heard(self) -> bool:
        """Whether the switch sends the agent frames of its ports."""
        return bool(self.judging or self.askers or self.captures)

    @property
    def flows(self) -> frozenset[SwitchFlow]:
        return frozenset().union(*self.sections.values())


class _Needs(NamedTuple):
    """What a source asks of the flows and probes that it shares with others."""

    destinations: list[str]
    checks: Mapping[str, member_probes.Check]
    arms: tuple[SwitchPort, ...]
    shielded: SwitchPort | None
    listener: broadcast.Listener | None
    own_pass: bool
    pools: set[members.Pool]
    probes: set[Probe]
    judging: dict[int, Judging]
    askers: dict[int, lookups.Asker]
    captures: dict[int, Contract]
    teams: set[members.Team]


class _Part:
    """What one source adds to a program. It lasts while its view is the same."""

    def __init__(self, view: SourceView, snooping: bool) -> None:
        self.view, self.snooping = view, snooping
        port, source = view.port, view.source
        self.flows = _source(view, [])
        self.report = statuses.report(view, snooping)
        choices = view.choices.values() if port else ()
        self.needs = _Needs(
            [channel.port_id for channel in source.channels],
            member_probes.checks(view),
            member_probes.inline_arms(view),
            port if view.shielded else None,
            broadcast.listener(view),
            broadcast.needs_own_pass(view),
            {choice.pool for choice in choices if choice.pool},
            {
                probe
                for route in view.routes.values()
                if port and route.address is not None
                for probe in routes.probes(source, route.address)
            },
            {
                contract.number: Judging(
                    contract.id, view.wards[contract.number].profile
                )
                for stage in view.chain.stages
                if port and stage.judges
                for contract in stage.contracts
            },
            {
                asker.contract.number: asker
                for stage in view.chain.stages
                if (asker := lookups.asker(view, stage))
            },
            {contract.number: contract for contract in source.captures if port},
            {choice.team for choice in choices if choice.team},
        )


class _Shared:
    """The needs of all parts. Most edits of a source change none of them."""

    def __init__(self, parts: Mapping[str, _Part]) -> None:
        self.senders: dict[str, list[str]] = {}
        self.checks: dict[str, member_probes.Check] = {}
        self.arms = {key: p.needs.arms for key, p in parts.items() if p.needs.arms}
        self.shielded: set[SwitchPort] = set()
        self.networks: dict[int, list[broadcast.Listener]] = {}
        self.own_passes = any(part.needs.own_pass for part in parts.values())
        self.pools: set[members.Pool] = set()
        self.probes: set[Probe] = set()
        self.judging: dict[int, Judging] = {}
        self.askers: dict[int, lookups.Asker] = {}
        self.captures: dict[int, Contract] = {}
        self.teams: set[members.Team] = set()
        for port_id, part in parts.items():
            needs = part.needs
            for destination in needs.destinations:
                self.senders.setdefault(destination, []).append(port_id)
            self.checks.update(needs.checks)
            self.pools |= needs.pools
            self.teams |= needs.teams
            self.probes |= needs.probes
            self.judging.update(needs.judging)
            self.askers.update(needs.askers)
            self.captures.update(needs.captures)
            if needs.shielded:
                self.shielded.add(needs.shielded)
            if needs.listener and (vlan := needs.listener.port.vlan):
                self.networks.setdefault(vlan, []).append(needs.listener)


class Compiler:
    """Compiles, reusing from its last run each result whose inputs are the same."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}
        self._next: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}
        self._topology: Topology | None = None
        self._sources: dict[str, Source] = {}
        self._books: Mapping[str, Book] = {}
        self._chains: dict[str, Chain] = {}
        self._parts: dict[str, _Part] = {}
        self._shared = _Shared({})
        self._sections: dict[Hashable, frozenset[SwitchFlow]] = {}
        self._reports: dict[str, SourceReport] = {}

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
        books: Mapping[str, Book] | None = None,
    ) -> Program:
        """`earlier` are replaced versions whose frames may still be in flight."""
        self._next = {}
        bridge, settings = topology.bridge, topology.settings
        books = dict(books or {})
        self._renew_parts(sources, topology, books)
        parts, chains, shared = self._parts, self._chains, self._shared
        program = Program(
            self._sections.copy(),
            shared.shielded.copy(),
            shared.probes,
            shared.checks,
            self._reports.copy(),
            shared.judging,
            {id: book.revision for id, book in books.items()},
            shared.askers,
            shared.captures,
            shared.teams,
        )

        def add(
            key: Hashable, build: Callable[..., frozenset[SwitchFlow]], *by: Any
        ) -> None:
            program.sections[key] = self._reuse(key, build, *by)

        leftovers: dict[str, list[SourceView]] = {}
        for source in earlier:
            version = (source.port_id, source.generation)
            old = self._reuse(version, stages.arrange, source, topology.settings.kernel)
            view = _view_of(source, old, chains, topology, books)
            leftovers.setdefault(source.port_id, []).append(view)
        for port_id, versions in leftovers.items():
            present = parts[port_id].view if port_id in parts else None
            add(port_id, _source, present, versions)

        if program.sections:
            add("chains", _chains, settings)
        if bridge.tunnel is not None and settings.address is not None:
            add("tunnel", _tunnel, bridge.tunnel, settings.address)
        for pool in shared.pools:
            add(pool, spread.pool_flows, pool)
        if arms := shared.arms:
            askers = member_probes.askers((part.view for part in parts.values()), arms)
            add("vitals", member_probes.flows, arms, askers, bridge.tunnel)
        if shared.networks:
            add("switching", _switching, settings, bridge)
        for vlan, listeners in shared.networks.items():
            add(vlan, broadcast.fan_out, vlan, listeners)
        if shared.own_passes:
            add(0, broadcast.own_passes)  # The front bridge has no local VLANs.
        if profiles := {each.profile for each in shared.judging.values()}:
            add("isolation", isolation.flows, settings)
            program.sections.update((each, each.flows) for each in profiles)
            for book, peer, networks in peers.needed(profiles, books):
                add((book, peer), peers.flows, book, peer, networks)
        if shared.captures:
            add("captures", capture.node_flows)
        if shared.askers:
            add("lookups", lookups.node_flows)
        if settings.in_front and bridge.ports:
            program.sections.update(self._reuse("wires", _wires, bridge.ports))
        if held := [port for port in bridge.ports if port.held]:
            add("held", hold.flows, held)
            program.shielded.update(held)
        self._last = self._next
        return program

    def _renew_parts(
        self,
        sources: Mapping[str, Source],
        topology: Topology,
        books: Mapping[str, Book],
    ) -> None:
        """Place only the sources that a change can affect."""
        known, snooping = self._sources, topology.bridge.snooping
        gone = known.keys() - sources.keys()
        edited = {
            port_id: stages.arrange(source, topology.settings.kernel)
            for port_id, source in sources.items()
            if known.get(port_id) is not source and known.get(port_id) != source
        }
        chains = self._chains | edited
        for port_id in gone:
            del chains[port_id]
        affected = set(edited if topology == self._topology else sources)
        if amended := {
            id
            for id in {*books, *self._books}
            if books.get(id) is not self._books.get(id)
        }:
            affected.update(id for id, s in sources.items() if s.book_ids & amended)
        for port_id in (*edited, *gone):
            affected.update(self._shared.senders.get(port_id, ()))
        renewed, same_needs = {}, not gone
        for port_id in sorted(affected - gone):
            old = self._parts.get(port_id)
            view = _view_of(sources[port_id], chains[port_id], chains, topology, books)
            if not old or (old.view, old.snooping) != (view, snooping):
                part = renewed[port_id] = _Part(view, snooping)
                same_needs &= old is not None and old.needs == part.needs

        # Only now, so that a failure above leaves the last run whole.
        self._sources, self._chains, self._topology = dict(sources), chains, topology
        self._books = books
        for port_id in gone:
            del self._parts[port_id], self._sections[port_id], self._reports[port_id]
        for port_id, part in renewed.items():
            self._parts[port_id] = part
            self._sections[port_id], self._reports[port_id] = part.flows, part.report
        if not same_needs:
            self._shared = _Shared(self._parts)


def _view_of(
    source: Source,
    own: Chain,
    chains: Mapping[str, Chain],
    topology: Topology,
    books: Mapping[str, Book],
) -> SourceView:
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
    return SourceView(
        source,
        own,
        port,
        ways,
        members.choose(source, ways, topology.settings.kernel),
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
        {
            each.contract.number: ward.of(each, source.mac, source.addressing, books)
            for each in source.isolations
        },
    )


def _source(
    view: SourceView | None, leftovers: list[SourceView]
) -> frozenset[SwitchFlow]:
    current = view.chain if view else Chain()
    flows: list[Iterable[SwitchFlow]] = []
    for version in (*leftovers, *filter(None, [view])):
        flows.append(channels.destination_flows(version))
        if version.port is not None:
            flows.append(channels.return_flows(version, version.port, current))
            flows.append(guard.flows(version, version.port))
    if view is not None and view.port is not None:
        flows.append(hooks.flows(view, view.port))
        flows.append(chain.flows(view, view.port))
        if broadcast.needs_own_pass(view):
            flows.append([broadcast.own_pass(view, view.port)])
        if view.listens:
            flows.append(switching.port_flows(view, view.port))
    # Where versions want the same slot, the latest has it.
    return frozenset({flow.slot: flow for flow in itertools.chain(*flows)}.values())


def _chains(settings: Settings) -> frozenset[SwitchFlow]:
    flows = {*hooks.resume_flows(), *chain.node_flows(), *channels.node_flows()}
    flows.update(spread.node_flows())
    if settings.firewall in guard.DIRECTIONS:
        flows.update(guard.node_flows(settings))
    return frozenset(flows)


def _wires(ports: Iterable[SwitchPort]) -> dict[Hashable, frozenset[SwitchFlow]]:
    return {p.wire: wires.flows(p, p.wire) for p in ports if p.wire and not p.held}


def _tunnel(ofport: int, address: str) -> frozenset[SwitchFlow]:
    return frozenset(tunnel.flows(ofport, address))


def _switching(settings: Settings, bridge: Bridge) -> frozenset[SwitchFlow]:
    return frozenset((*switching.node_flows(settings), *switching.origin_flows(bridge)))
