"""Arrange a port's contracts into the chain that a frame passes."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from flowtap.model.contract import (
    COPYING,
    Action,
    Direction,
    is_set_aside,
    place_in_chain,
    stage_of_its_own,
)
from flowtap.model.matching.match import Match
from flowtap.model.matching.precedence import strength
from flowtap.model.matching.selection import select
from flowtap.sync import Channel, Contract, Monitor, Source
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import Load

END = 0


@dataclass(frozen=True)
class Lookup:
    """Contracts that share their exclusions, so that one look-up serves them all."""

    leave: frozenset[Match]
    take: dict[Match, tuple[int, Contract]]
    """With the rank of the contract that gets the frame."""


@dataclass(frozen=True)
class Stage:
    """The contracts of a port that have one destination. A frame goes there once."""

    place: tuple[bool, int, bool, str]
    position: int
    channels: tuple[Channel, ...]
    """One to a bare destination, or one to each candidate of a monitor."""
    monitor: Monitor | None
    action: Action
    contracts: tuple[Contract, ...]
    lookups: dict[Direction, tuple[Lookup, ...]]
    """A later one overrules an earlier. Empty for a direction that nobody wants."""
    judges: bool = False
    """Whether its one contract's rules, and not its look-ups, decide."""

    @property
    def provider(self) -> bool:
        return self.place[0]


@dataclass(frozen=True)
class Chain:
    stages: tuple[Stage, ...] = ()
    """From the VM outwards."""

    def towards(self, direction: Direction) -> list[Stage]:
        """The stages that a frame meets, in order."""
        stages = [stage for stage in self.stages if stage.lookups[direction]]
        return stages if direction is Direction.EGRESS else stages[::-1]

    def start(self, direction: Direction) -> list[Load]:
        first = next((stage.position for stage in self.towards(direction)), END)
        return [p.INGRESS.load(p.bit(direction)), p.POSITION.load(first)]

    def after(self, stage: Stage, direction: Direction) -> int:
        """The position that follows a stage, which may be of an earlier chain."""
        for other in self.towards(direction):
            outer = other.place > stage.place
            if other.place != stage.place and outer == (direction is Direction.EGRESS):
                return other.position
        return END

    @functools.cached_property
    def numbers(self) -> frozenset[int]:
        """Of its contracts."""
        return frozenset(c.number for stage in self.stages for c in stage.contracts)

    @property
    def operators(self) -> "Chain":
        return Chain(tuple(stage for stage in self.stages if stage.provider))

    def redirects(self, direction: Direction) -> bool:
        return any(s.action is Action.REDIRECT for s in self.towards(direction))

    def intercepts(self, direction: Direction) -> bool:
        """Whether it may keep a frame from going on."""
        return any(s.action not in COPYING for s in self.towards(direction))


def arrange(source: Source, kernel: bool) -> Chain:
    stages = sorted(_stages(source, kernel), key=lambda stage: stage.place)
    quarantines = [s.provider for s in stages if s.action is Action.QUARANTINE]
    stages = [s for s in stages if not is_set_aside(s.action, s.provider, quarantines)]
    return Chain(tuple(replace(s, position=n) for n, s in enumerate(stages, 1)))


def _stages(source: Source, kernel: bool) -> Iterator[Stage]:
    channels = {channel.number: channel for channel in source.channels}
    bare: dict[tuple[int, Action], list[Contract]] = {}
    for contract in source.contracts:
        bare.setdefault((contract.channel, contract.terms.action), []).append(contract)
    for (number, _), contracts in bare.items():
        channel = channels[number]
        yield _stage(channel.port_id, contracts, (channel,), None, kernel)
    for monitor in source.monitors:
        if monitor.contracts:
            ways = tuple(channels[each.channel] for each in monitor.candidates)
            stage = _stage(monitor.id, monitor.contracts, ways, monitor, kernel)
            # Beside other contracts it takes every frame, and the monitor judges all.
            is_alone = not monitor.contracts[1:]
            yield replace(stage, judges=is_alone and monitor.contracts[0].terms.offload)
    for contract in source.captures:
        yield _stage(stage_of_its_own(contract.id), [contract], (), None, kernel)
    for contract in (each.contract for each in source.isolations):
        if not contract.terms.offload:
            stage = _stage(stage_of_its_own(contract.id), [contract], (), None, kernel)
            yield replace(stage, judges=True)


def _stage(
    destination: str,
    contracts: Sequence[Contract],
    channels: tuple[Channel, ...],
    monitor: Monitor | None,
    kernel: bool,
) -> Stage:
    return Stage(
        min(place_in_chain(contract.terms, destination) for contract in contracts),
        END,
        channels,
        monitor,
        contracts[0].terms.action,
        tuple(contracts),
        {way: _lookups(contracts, way, kernel) for way in p.DIRECTIONS},
    )


def _lookups(
    contracts: Sequence[Contract], direction: Direction, kernel: bool
) -> tuple[Lookup, ...]:
    def claim(contract: Contract) -> tuple[int, ...]:
        # On the kernel datapath this contract sends no copy, so it must not take frames
        # from one that does.
        return not (kernel and contract.terms.snaplen), *strength(contract.terms)

    chosen = [
        (c, s, claim(c)) for c in contracts if (s := select(c.terms, direction)).take
    ]
    ranks = {each: n for n, each in enumerate(sorted({x[2] for x in chosen}), 1)}
    # Among equals, the oldest comes last and so gets the frame.
    chosen.sort(key=lambda x: (x[2], sorted(x[1].leave), -x[0].number))
    found = []
    for leave, run in itertools.groupby(chosen, key=lambda x: x[1].leave):
        take: dict[Match, tuple[int, Contract]] = {}
        for contract, selection, its_claim in run:
            take |= dict.fromkeys(selection.take, (ranks[its_claim], contract))
        found.append(Lookup(leave, take))
    return tuple(found)
