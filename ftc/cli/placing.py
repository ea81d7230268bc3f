"""The moves that an admin's plan makes for load, in words and as JSON."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ftc.cli.render import Text
from ftc.compile.plan import Plan
from ftc.language.diagnostics import plural
from ftc.language.values import printable
from ftc.placement import slices
from ftc.placement.decide import decide
from ftc.placement.model import Decision, Layout
from ftc.placement.pool import Pool, members_of


class Placed(NamedTuple):
    pool: Pool
    decision: Decision
    # After an apply: by port, why its move was not made.
    failed: dict[str, str]


def of(plan: Plan, pools: Iterable[Pool], now: float, settle: float) -> list[Placed]:
    """Only the plan's own contracts move, and none of a port that it changes."""
    changing = {
        *(new.src_port_id for new in plan.creations),
        *(update.new.src_port_id for update in plan.updates),
        *(old.contract.src_port_id for old in (*plan.deletions, *plan.held)),
    }
    ours = {s.id for s in plan.unchanged if s.contract.src_port_id not in changing}
    placed = []
    for pool in pools:
        if ports := pool.ports(lambda stored: stored.id in ours):
            decision = decide(members_of(pool.members), ports, now, settle)
            placed.append(Placed(pool, decision, {}))
    return placed


def count(placed: Iterable[Placed]) -> int:
    return sum(len(each.decision.moves) - len(each.failed) for each in placed)


def lines(placed: list[Placed], text: Text) -> Iterator[str]:
    for pool, decision, _ in placed:
        labels = {member.id: member.label for member in members_of(pool.members)}
        monitor = f"monitor {text.port(pool.monitor_id)}"
        for move in decision.moves:
            yield f"> move {text.port(move.port_id)} within {monitor}"
            yield printable(f"    from: {slices.describe(move.before, labels)}")
            yield printable(f"    to: {slices.describe(move.after, labels)}")
            yield printable(f"    why: {move.reason}")
        for note in decision.notes.values():
            yield f"Note: in {monitor}, {printable(note)}."
    if moves := count(placed):
        yield f"Placement: {plural(moves, 'port')} to move."


def outcome(placed: list[Placed], text: Text) -> Iterator[str]:
    for each in placed:
        for port, reason in each.failed.items():
            yield f"! not moved {text.port(port)}: {printable(reason)}"
    if any(each.decision.moves for each in placed):
        yield f"Placement: {plural(count(placed), 'port')} moved."


def as_json(placed: list[Placed]) -> dict[str, Any]:
    return {
        "moves": [
            {
                "monitor_id": pool.monitor_id,
                "port_id": move.port_id,
                "before": _layout_json(move.before),
                "after": _layout_json(move.after),
                "reason": move.reason,
                "failure": failed.get(move.port_id),
            }
            for pool, decision, failed in placed
            for move in decision.moves
        ],
        "members": [
            {"monitor_id": pool.monitor_id, "member_id": id_, "note": note}
            for pool, decision, _ in placed
            for id_, note in decision.notes.items()
        ],
    }


def _layout_json(layout: Layout) -> dict[str, Any]:
    return {
        "member_id": layout.member_id,
        "slices": [
            {"flow": slices.term(layout.hash, buckets), "member_id": member_id}
            for member_id, buckets in layout.slices
            if layout.hash
        ],
    }
