"""The changes to a port's contracts that give it a layout."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ftc.compile.contract import Contract, Stored
from ftc.placement import slices
from ftc.placement.model import Layout


class Step(NamedTuple):
    """For one contract. In the order create, change, delete, no frame is ever left out.

    A slice is never edited, so ``change`` alone decides which of them get frames.
    """

    old: Stored
    # New slices, each with its member.
    create: list[tuple[Contract, str | None]]
    change: dict[str, Any]
    delete: list[Stored]

    @property
    def undo(self) -> dict[str, Any]:
        before = _attributes(self.old)
        return {name: before[name] for name in self.change}


def towards(layout: Layout, contracts: Iterable[Stored]) -> list[Step]:
    """Raises ``FlowError`` if a slice's filter would be too large."""
    steps = (_step(layout, stored) for stored in contracts)
    return [step for step in steps if step.create or step.change or step.delete]


def _step(layout: Layout, old: Stored) -> Step:
    whole = slices.whole_of(old)
    create, delete = [], list(old.slices)
    if layout.hash and slices.follows_slices(whole):
        for member_id, buckets in layout.slices:
            wanted = slices.slice_of(whole, old.id, layout.hash, buckets), member_id
            if same := [s for s in delete if (s.contract, s.member_id) == wanted]:
                delete.remove(same[0])
            else:
                create.append(wanted)
    else:
        layout = Layout(layout.member_id)
    after = {"member_id": layout.member_id, "exclude": slices.excludes(whole, layout)}
    before = _attributes(old)
    change = {name: value for name, value in after.items() if value != before[name]}
    return Step(old, create, change, delete)


def _attributes(stored: Stored) -> dict[str, Any]:
    """As the cloud has them."""
    exclude = {*stored.contract.exclude, stored.ceded} - {""}
    return {"member_id": stored.member_id, "exclude": tuple(sorted(exclude))}
