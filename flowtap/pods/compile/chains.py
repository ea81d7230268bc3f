"""Arrange a pod's contracts into the stages of its chain."""

import functools
import json
from collections import defaultdict
from dataclasses import dataclass

from flowtap.model import rules
from flowtap.model.contract import (
    Action,
    FailureMode,
    Terms,
    place_in_chain,
    stage_of_its_own,
    typed,
)
from flowtap.model.monitor import Mode
from flowtap.pods.layout import Deed
from ftc.compile.contract import Contract


@dataclass(frozen=True)
class Stage:
    deed: Deed
    #: The policy whose book the rules use, and their text.
    owner: str = ""
    rules: str | None = None
    monitor: str = ""
    #: What the monitor gets. With none, that is the connections which it is to read.
    taps: tuple[Terms, ...] = ()
    fails_open: bool = False
    #: By policy, all the rules that the monitor is to enforce.
    documents: tuple[tuple[str, str], ...] = ()

    @property
    def mode(self) -> Mode:
        return Mode.INLINE if self.deed is Deed.REDIRECT else Mode.PASSIVE


@functools.lru_cache(maxsize=512)
def parsed(text: str) -> rules.Rules:
    return rules.parse(json.loads(text), with_book=True)


@functools.lru_cache(maxsize=1 << 15)
def of(contracts: tuple[Contract, ...]) -> tuple[Stage, ...]:
    """In the order in which a frame from the pod meets them."""
    groups = defaultdict(list)
    for contract in sorted(contracts, key=lambda c: (c.order, c.owner)):
        if contract.admin_state_up:
            destination = contract.monitor_id or stage_of_its_own(contract.owner)
            groups[destination, contract.action].append(contract)
    ordered = sorted(
        groups, key=lambda key: place_in_chain(_terms(groups[key][0]), key[0])
    )
    return tuple(stage for key in ordered for stage in _stages(groups[key]))


def _terms(contract: Contract) -> Terms:
    return Terms(**typed(contract.attributes()))


def _stages(group: list[Contract]) -> list[Stage]:
    """A pod has one tag at a monitor, so its frames come back to one stage."""
    documents = tuple((c.owner, c.rules) for c in group if c.rules)
    judges = [Stage(Deed.JUDGE, *document) for document in documents]
    if not (monitor := group[0].monitor_id):
        return judges
    owner, text = documents[0] if documents else ("", None)
    only_reads = len(group) == 1 and group[0].offload
    sending = Stage(
        Deed.REDIRECT if group[0].action == Action.REDIRECT else Deed.COPY,
        owner,
        text,
        monitor,
        () if only_reads else tuple(map(_terms, group)),
        all(c.failure_mode == FailureMode.OPEN for c in group),
        documents,
    )
    return [*judges[1:], sending]
