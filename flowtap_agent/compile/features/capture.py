"""Copy a capture's frames to the agent, at a rate that leaves room for the probes."""

from collections.abc import Iterator

from msgspec.structs import replace

from flowtap.model.contract import Direction
from flowtap.sync import Contract, Outcome
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.flows import (
    TO_CONTROLLER,
    Action,
    Output,
    Resubmit,
    SwitchFlow,
    Tally,
    Term,
    clone,
)
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table

#: In a second. Each frame costs the switch and the agent the same, whatever its size.
FRAMES, NODE_FRAMES = 2000, 3000


def node_flows() -> frozenset[SwitchFlow]:
    rank, onward = priorities.Meter.ALL_CAPTURES, [Resubmit(Table.CAPTURE)]
    shared = flow(Table.METER, rank, [p.CAPTURED.equals(1)], onward, None, NODE_FRAMES)
    to_agent = flow(Table.CAPTURE, priorities.ONLY, [], [Output(TO_CONTROLLER)])
    return frozenset({replace(shared, counts_frames=True), to_agent})


def flows(contract: Contract, direction: Direction) -> Iterator[SwitchFlow]:
    copy = clone(*p.REAL_COPY, Resubmit(Table.METER))
    actions: list[Action] = [copy, Resubmit(Table.STEP)]
    matched = _matched(contract, direction)
    yield flow(Table.DELIVER, priorities.Deliver.CONTRACT, matched, actions)
    yield meter(contract, direction)


def meter(contract: Contract, direction: Direction) -> SwitchFlow:
    """Every frame that the capture takes in this direction is offered to it."""
    made = flow(
        Table.METER,
        priorities.Meter.CONTRACT,
        _matched(contract, direction),
        [p.CAPTURED.load(1), Resubmit(Table.METER)],
        Tally(contract.id, direction, Outcome.DELIVERED),
        FRAMES,
    )
    return replace(made, counts_frames=True)


def _matched(contract: Contract, direction: Direction) -> list[Term]:
    return [p.CONTRACT.equals(contract.number), p.INGRESS.equals(p.bit(direction))]
