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
from flowtap.model.sync import Contract
from flowtap_agent import pipeline as p
from flowtap_agent.features import spread, switching
from flowtap_agent.flows import Flow, Resubmit, flow
from flowtap_agent.pipeline import Table
from flowtap_agent.placement import Placement
from flowtap_agent.stages import Stage

# These leave room for the sender's own chain.
RESUBMITS = 2800
COPIES = 450


class FanOut(NamedTuple):
    flows: frozenset[Flow]
    left_out: frozenset[Contract]


def _resubmits(stages: Sequence[Stage]) -> int:
    each = (3 + len(stage.lookups[Direction.INGRESS]) for stage in stages)
    spreading = sum(
        stage.monitor.selection is not MemberSelection.LOCAL
        for stage in stages
        if stage.monitor
    )
    return 3 + sum(each) + spreading * spread.RESUBMITS if stages else 0


def _admit(listeners: Iterable[Placement]) -> dict[str, int]:
    """How many stages of each port's ingress chain a broadcast passes."""
    wishes = []
    for placement in listeners:
        stages = placement.chain.towards(Direction.INGRESS)
        operators = [stage for stage in stages if stage.provider]
        for rank, wanted in ((0, operators), (1 if placement.shielded else 2, stages)):
            if wanted:
                age = min(contract.number for contract in wanted[0].contracts)
                key = (rank, _resubmits(wanted), age)
                wishes.append((key, placement.source.port_id, wanted))
    admitted: dict[str, list[Stage]] = {}
    resubmits = copies = 0
    for _, port_id, wanted in sorted(wishes, key=lambda wish: wish[0]):
        had = admitted.get(port_id, [])
        more = (_resubmits(wanted) - _resubmits(had), len(wanted) - len(had))
        if resubmits + more[0] <= RESUBMITS and copies + more[1] <= COPIES:
            resubmits, copies = resubmits + more[0], copies + more[1]
            admitted[port_id] = wanted
    return {port_id: len(stages) for port_id, stages in admitted.items()}


def fan_out(vlan: int, listeners: Sequence[Placement]) -> FanOut:
    admitted = _admit(listeners)
    actions, flows, left_out = [], set(), set[Contract]()
    for placement in sorted(listeners, key=lambda each: each.source.port_id):
        port, count = placement.port, admitted.get(placement.source.port_id, 0)
        assert port is not None
        rest = placement.chain.towards(Direction.INGRESS)[count:]
        left_out.update(contract for stage in rest for contract in stage.contracts)
        if not rest:
            actions.append(switching.enter(port))
        elif count:
            actions.append(switching.enter(port, p.CUT_SHORT.load(1)))
            terms = [
                p.SOURCE.equals(port.ofport),
                p.INGRESS.equals(1),
                p.POSITION.equals(rest[0].position),
                p.CUT_SHORT.equals(1),
            ]
            held = any(stage.action is Kind.REDIRECT for stage in rest)
            flows.add(
                flow(Table.STEP, 20, terms, [] if held else [Resubmit(Table.RESUME)])
            )
    terms = [p.NETWORK.equals(vlan), p.GROUP_DST.equals(1)]
    flows.add(flow(Table.RECIPIENT, 50, terms, actions))
    return FanOut(frozenset(flows), frozenset(left_out))
