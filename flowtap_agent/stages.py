"""Arrange a port's contracts into the chain that a frame passes."""

import itertools
from dataclasses import dataclass

from flowtap.model.contract import (
    Action,
    Direction,
    place_in_chain,
)
from flowtap.model.match import Match
from flowtap.model.precedence import strength
from flowtap.model.selection import select
from flowtap.model.sync import Channel, Contract, Source
from flowtap_agent import pipeline as p
from flowtap_agent.flows import Load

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
    channel: Channel
    action: Action
    contracts: tuple[Contract, ...]
    lookups: dict[Direction, tuple[Lookup, ...]]
    """A later one overrules an earlier. Empty for a direction that nobody wants."""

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

    @property
    def operators(self) -> "Chain":
        return Chain(tuple(stage for stage in self.stages if stage.provider))

    def redirects(self, direction: Direction) -> bool:
        return any(s.action is Action.REDIRECT for s in self.towards(direction))


def arrange(source: Source) -> Chain:
    channels = {channel.number: channel for channel in source.channels}
    members: dict[tuple[int, Action], list[Contract]] = {}
    for contract in source.contracts:
        key = (contract.channel, contract.terms.action)
        members.setdefault(key, []).append(contract)
    places = {
        key: min(place_in_chain(c.terms, channels[key[0]].port_id) for c in contracts)
        for key, contracts in members.items()
    }
    return Chain(
        tuple(
            Stage(
                places[key],
                position,
                channels[key[0]],
                key[1],
                tuple(members[key]),
                {d: _lookups(members[key], d) for d in p.DIRECTIONS},
            )
            for position, key in enumerate(sorted(places, key=places.__getitem__), 1)
        )
    )


def _lookups(contracts: list[Contract], direction: Direction) -> tuple[Lookup, ...]:
    chosen = [(c, s) for c in contracts if (s := select(c.terms, direction)).take]
    ranks = {
        each: rank
        for rank, each in enumerate(sorted({strength(c.terms) for c, _ in chosen}), 1)
    }
    # Among equals, the oldest comes last and so gets the frame.
    chosen.sort(key=lambda x: (strength(x[0].terms), sorted(x[1].leave), -x[0].number))
    return tuple(
        Lookup(
            leave,
            {
                match: (ranks[strength(contract.terms)], contract)
                for contract, selection in run
                for match in selection.take
            },
        )
        for leave, run in itertools.groupby(chosen, key=lambda x: x[1].leave)
    )
