"""Hand a network's broadcast and multicast to its watched ports.

The switch spends at most 4,096 resubmits and 64 kB of datapath actions on one pass of
a frame, and past that drops it for everybody. So where the ports of a network need
more, they are served in batches, each in a pass of its own.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from flowtap.model.contract import Direction
from flowtap.model.monitor import MemberSelection
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.features import spread, switching
from flowtap_agent.compile.flows import Action, NewPass, SwitchFlow
from flowtap_agent.compile.isolation import port as isolation
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.stages import Stage
from flowtap_agent.compile.topology import SwitchPort

# These leave room for the sender's own chain. No chain alone needs more.
RESUBMITS = 2800
COPIES = 450


class Listener(NamedTuple):
    """All that the fan-out depends on, so that most edits of a port leave it alone."""

    port: SwitchPort
    resubmits: int
    copies: int


def listener(view: SourceView) -> Listener | None:
    if view.port is None or not view.listens:
        return None
    stages = view.chain.towards(Direction.INGRESS)
    return Listener(view.port, 3 + sum(map(_resubmits, stages)), len(stages))


def _resubmits(stage: Stage) -> int:
    resubmits = 3 + len(stage.lookups[Direction.INGRESS])
    if stage.monitor and stage.monitor.selection is not MemberSelection.LOCAL:
        resubmits += spread.RESUBMITS
    return resubmits + isolation.RESUBMITS * stage.judges


def _batches(listeners: Iterable[Listener]) -> Iterator[list[Action]]:
    batch: list[Action] = []
    resubmits = copies = 0
    for each in sorted(listeners, key=lambda each: each.port.ofport):
        resubmits, copies = resubmits + each.resubmits, copies + each.copies
        if batch and (resubmits > RESUBMITS or copies > COPIES):
            yield batch
            batch, resubmits, copies = [], each.resubmits, each.copies
        batch.append(switching.enter(each.port))
    yield batch


def fan_out(vlan: int, listeners: Sequence[Listener]) -> frozenset[SwitchFlow]:
    network, flows = p.NETWORK.equals(vlan), set()
    batches = list(_batches(listeners))
    actions = batches[0]
    if batches[1:]:
        actions = []
        for number, batch in enumerate(batches):
            terms = [network, p.BATCH.equals(number)]
            flows.add(flow(Table.BATCH, priorities.ONLY, terms, batch))
            actions += [p.BATCH.load(number), NewPass()]
    terms = [network, p.GROUP_DST.equals(1)]
    flows.add(flow(Table.RECIPIENT, priorities.Recipient.BROADCAST, terms, actions))
    return frozenset(flows)
