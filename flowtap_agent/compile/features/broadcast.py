"""Hand a network's broadcast and multicast to its watched ports, within a budget.

One frame may cost the switch 4,096 resubmits and 64 kB of datapath actions; past
that it is dropped for everybody. So the operator's contracts are served first, then
the ports that would hear nothing without us, and among equals the cheapest: a project
with long chains crowds out only itself.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from flowtap.model.contract import Action as Kind
from flowtap.model.contract import Direction
from flowtap.model.monitor import MemberSelection
from flowtap.sync import Contract
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.features import spread, switching
from flowtap_agent.compile.flows import Resubmit, SwitchFlow
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.stages import Stage
from flowtap_agent.compile.topology import SwitchPort

# These leave room for the sender's own chain.
RESUBMITS = 2800
COPIES = 450


class _Step(NamedTuple):
    position: int
    provider: bool
    redirects: bool
    resubmits: int
    age: int


class Listener(NamedTuple):
    """All that the fan-out depends on, so that most edits of a port leave it alone."""

    port_id: str
    port: SwitchPort
    shielded: bool
    steps: tuple[_Step, ...]


class FanOut(NamedTuple):
    flows: frozenset[SwitchFlow]
    cut_short: dict[str, int]
    """How many stages a broadcast passes, for the ports where that is not all."""


def listener(view: SourceView) -> Listener | None:
    if view.port is None or not view.listens:
        return None
    steps = tuple(map(_step, view.chain.towards(Direction.INGRESS)))
    return Listener(view.source.port_id, view.port, view.shielded, steps)


def left_out(view: SourceView, passed: int) -> frozenset[Contract]:
    rest = view.chain.towards(Direction.INGRESS)[passed:]
    return frozenset(contract for stage in rest for contract in stage.contracts)


def _step(stage: Stage) -> _Step:
    resubmits = 3 + len(stage.lookups[Direction.INGRESS])
    if stage.monitor and stage.monitor.selection is not MemberSelection.LOCAL:
        resubmits += spread.RESUBMITS
    age = min(contract.number for contract in stage.contracts)
    redirects = stage.action is Kind.REDIRECT
    return _Step(stage.position, stage.provider, redirects, resubmits, age)


def _resubmits(steps: Sequence[_Step]) -> int:
    return 3 + sum(step.resubmits for step in steps) if steps else 0


def _admit(listeners: Iterable[Listener]) -> dict[str, int]:
    """How many stages of each port's ingress chain a broadcast passes."""
    wishes = []
    for port_id, _, shielded, steps in listeners:
        operators = tuple(step for step in steps if step.provider)
        for rank, wanted in ((0, operators), (1 if shielded else 2, steps)):
            if wanted:
                key = (rank, _resubmits(wanted), wanted[0].age)
                wishes.append((key, port_id, wanted))
    admitted: dict[str, tuple[_Step, ...]] = {}
    resubmits = copies = 0
    for _, port_id, wanted in sorted(wishes, key=lambda wish: wish[0]):
        had = admitted.get(port_id, ())
        more = (_resubmits(wanted) - _resubmits(had), len(wanted) - len(had))
        if resubmits + more[0] <= RESUBMITS and copies + more[1] <= COPIES:
            resubmits, copies = resubmits + more[0], copies + more[1]
            admitted[port_id] = wanted
    return {port_id: len(steps) for port_id, steps in admitted.items()}


def fan_out(vlan: int, listeners: Sequence[Listener]) -> FanOut:
    admitted = _admit(listeners)
    actions, flows, cut_short = [], set(), {}
    for port_id, port, _, steps in sorted(listeners, key=lambda each: each.port_id):
        count = admitted.get(port_id, 0)
        if not (rest := steps[count:]):
            actions.append(switching.enter(port))
            continue
        cut_short[port_id] = count
        if count:
            actions.append(switching.enter(port, p.CUT_SHORT.load(1)))
            terms = [
                p.SOURCE.equals(port.ofport),
                p.INGRESS.equals(1),
                p.POSITION.equals(rest[0].position),
                p.CUT_SHORT.equals(1),
            ]
            held = any(step.redirects for step in rest)
            flows.add(
                flow(
                    Table.STEP,
                    priorities.Step.CUT_SHORT,
                    terms,
                    [] if held else [Resubmit(Table.RESUME)],
                )
            )
    terms = [p.NETWORK.equals(vlan), p.GROUP_DST.equals(1)]
    flows.add(flow(Table.RECIPIENT, priorities.Recipient.BROADCAST, terms, actions))
    return FanOut(frozenset(flows), cut_short)
