"""Hand a network's broadcast and multicast to its watched ports.

The switch spends at most 4,096 resubmits and 64 kB of datapath actions on one pass of
a frame, and past that drops it for everybody. So where the ports of a network need
more, they are served in batches, each in a pass of its own. OVN does its own fan-out,
so there each port with a long chain takes a pass for itself.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from neutron_lib.plugins.ml2 import ovs_constants as ovs

from flowtap.model.contract import Direction
from flowtap.model.monitor import MemberSelection
from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile import priorities
from flowtap_agent.compile.features import hooks, spread, switching
from flowtap_agent.compile.flows import Action, NewPass, Resubmit, SwitchFlow
from flowtap_agent.compile.isolation import port as isolation
from flowtap_agent.compile.layout import flow
from flowtap_agent.compile.pipeline import Table, Then
from flowtap_agent.compile.source_view import SourceView
from flowtap_agent.compile.stages import Stage
from flowtap_agent.compile.topology import SwitchPort

# These leave room for the sender's own chain. No chain alone needs more.
RESUBMITS = 2800
COPIES = 450
# OVN serves about a hundred ports in a pass, and leaves each of them this many.
RESUBMITS_UNDER_OVN = 11


class Listener(NamedTuple):
    """All that the fan-out depends on, so that most edits of a port leave it alone."""

    port: SwitchPort
    resubmits: int
    copies: int


def listener(view: SourceView) -> Listener | None:
    if view.port is None or not view.listens:
        return None
    stages = view.chain.towards(Direction.INGRESS)
    return Listener(view.port, _chain_resubmits(view), len(stages))


def needs_own_pass(view: SourceView) -> bool:
    is_in_front = view.port is not None and view.settings.in_front
    return is_in_front and _chain_resubmits(view) > RESUBMITS_UNDER_OVN


def own_pass(view: SourceView, port: SwitchPort) -> SwitchFlow:
    """Stands for the port's hook, whose chain then goes on in `own_passes`."""
    *loads, _ = hooks.enter(view.chain, port.ofport, Direction.INGRESS, Then.FIREWALL)
    terms = [*hooks.before_firewall(port), p.GROUP_DST.equals(1)]
    table = ovs.BASE_INGRESS_TABLE
    return flow(table, priorities.FIREWALL + 1, terms, [*loads, NewPass()])


def own_passes() -> frozenset[SwitchFlow]:
    return frozenset([flow(Table.BATCH, priorities.ONLY, [], [Resubmit(Table.STEP)])])


def _chain_resubmits(view: SourceView) -> int:
    return 3 + sum(map(_resubmits, view.chain.towards(Direction.INGRESS)))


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
