"""Plans, outcomes and diagnostics, for people and as JSON."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ftc.compile import books
from ftc.compile.contract import Contract, Stored, Uncovered, as_json
from ftc.compile.plan import Plan, Update
from ftc.compile.rules import words
from ftc.compile.verdict import Verdict
from ftc.engine.evaluation import Facts
from ftc.language import schema
from ftc.language.diagnostics import Diagnostic, plural
from ftc.language.values import printable

if TYPE_CHECKING:
    from ftc.cloud.apply import Outcome


def note(message: str) -> None:
    print("ftc:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def diagnostics(found: Sequence[Diagnostic]) -> None:
    for diagnostic in found:
        print(diagnostic, file=sys.stderr)
    errors = sum(diagnostic.severity == "error" for diagnostic in found)
    if errors > 1:
        note(f"{errors} errors")


class Text:
    """Shows ports and monitors by name where the facts have one."""

    def __init__(self, facts: Facts) -> None:
        self._names = {row[0]: row[2] for row in facts.get(schema.PORTS, ())}
        self._names |= {row[0]: row[1] for row in facts.get(schema.MONITORS, ())}

    def port(self, port_id: str) -> str:
        name = self._names.get(port_id)
        return printable(f"{name} ({port_id})" if name else port_id)

    def changes(self, plan: Plan) -> Iterator[str]:
        yield from self._diff(plan.creations, plan.updates, plan.deletions)
        yield from words.of_books(plan.books)
        owners = printable(", ".join(plan.owners))
        if plan.pending:
            yield (
                f"Plan for {owners}: {len(plan.creations)} to create, "
                f"{len(plan.updates)} to update, {len(plan.deletions)} to delete, "
                f"{len(plan.unchanged)} unchanged."
            )
        else:
            yield f"No changes for {owners}: {len(plan.unchanged)} unchanged."

    def of_pods(self, contract: Contract, pods: str) -> Iterator[str]:
        """``pods`` names those that have it."""
        yield from self._contract("*", dataclasses.replace(contract, src_port_id=pods))
        if contract.rules:
            yield "    rules:"
            yield from (f"      {line}" for line in words.describe(contract.rules))

    def leftovers(self, result: "Plan | Outcome") -> Iterator[str]:
        for uncovered in result.uncovered:
            yield self._uncovered(uncovered)
        yield from map(self._held, result.held)

    def outcome(self, outcome: "Outcome") -> Iterator[str]:
        yield from self.leftovers(outcome)
        ports = len({uncovered.port_id for uncovered in outcome.uncovered})
        yield (
            f"Applied: {len(outcome.created)} created, {len(outcome.updated)} updated, "
            f"{len(outcome.deleted)} deleted"
            + (f"; {plural(ports, 'port')} uncovered." if ports else ".")
        )

    def state_of(self, port: str, plan: Plan) -> Iterator[str]:
        for stored in _from(port, plan.unchanged):
            detail = f": {stored.status_detail}" if stored.status_detail else "."
            yield printable(f"Contract {stored.id} is {stored.status}{detail}")
        if pending := list(
            self._diff(
                [new for new in plan.creations if new.src_port_id == port],
                [update for update in plan.updates if update.new.src_port_id == port],
                _from(port, plan.deletions),
            )
        ):
            yield from ("Not yet applied:", *pending)
        yield from (self._uncovered(u) for u in plan.refused if u.port_id == port)
        yield from map(self._held, _from(port, plan.held))

    def _diff(
        self, create: list[Contract], update: list[Update], delete: list[Stored]
    ) -> Iterator[str]:
        # Many ports have the same rules, or the same change to them.
        first: dict[tuple[str, ...], str] = {}

        def rules(old: str | None, new: Contract) -> Iterator[str]:
            lines = tuple(words.changes(old, new.rules))
            port = first.setdefault(lines, new.src_port_id)
            if port != new.src_port_id:
                yield f"    rules: as for {self.port(port)}"
                return
            yield "    rules:"
            if old is None and new.rules and len(first) > 1:
                lines = tuple(f"+ {line}" for line in words.describe(new.rules))
            yield from (f"      {line}" for line in lines)

        for new in create:
            yield from self._contract("+", new)
            if new.rules:
                yield from rules(None, new)
        for old, new in update:
            yield f"~ {self._link(new)}  [{old.id}]"
            for name, value in new.changes_from(old.contract).items():
                before = getattr(old.contract, name)
                if name == "rules":
                    yield from rules(before, new)
                else:
                    yield f"    {name}: {_value(before)} -> {_value(value)}"
        for old in delete:
            yield from self._contract("-", old.contract, f"  [{old.id}]")

    def _contract(self, sign: str, contract: Contract, end: str = "") -> Iterator[str]:
        yield f"{sign} {self._link(contract)}{end}"
        flow = (
            {"flow": contract.flow}
            if contract.is_block or (contract.destination and not contract.offload)
            else {}
        )
        for name, value in (flow | contract.options()).items():
            if name != "rules":
                yield f"    {name}: {_value(value) if value != '' else 'every frame'}"

    def _link(self, contract: Contract) -> str:
        source, destination = map(
            self.port, (contract.src_port_id, contract.destination)
        )
        if not contract.destination:
            return f"{contract.action} {source}"
        kind = "monitor " if contract.monitor_id else ""
        return f"{contract.action} {source} -> {kind}{destination}"

    def _uncovered(self, uncovered: Uncovered) -> str:
        return (
            f"! uncovered {self.port(uncovered.port_id)}: {printable(uncovered.reason)}"
        )

    def _held(self, old: Stored) -> str:
        return (
            f"= kept until its port is served: {self._link(old.contract)}  [{old.id}]"
        )


def rules_of(port: str, verdict: Verdict) -> Iterator[str]:
    for contract in (*verdict.contracts, *verdict.pods.get(port, ())):
        if contract.src_port_id == port and contract.rules:
            yield from ("", "Its rules:")
            yield from (f"  {line}" for line in words.describe(contract.rules))


def _from(port: str, contracts: Iterable[Stored]) -> list[Stored]:
    return [stored for stored in contracts if stored.contract.src_port_id == port]


def _value(value: object) -> str:
    return printable(json.dumps(value, ensure_ascii=False))


def diagnostic_json(diagnostic: Diagnostic) -> dict[str, Any]:
    names = ("file", "line", "column", "severity", "code", "message", "hint")
    return {name: getattr(diagnostic, name) for name in names}


class _Json:
    """Shows contracts as the API does, with the addresses of their rules."""

    def __init__(self, plan: Plan) -> None:
        self._new = {owner: books.filler(sets) for owner, sets in plan.sets.items()}
        changes = {c.owner: books.filler(c.old_sets) for c in plan.books}
        self._old = self._new | changes

    def contract(self, contract: Contract, is_old: bool = False) -> dict[str, Any]:
        fill = (self._old if is_old else self._new).get(contract.owner)
        return as_json((fill(contract) if fill else contract).attributes())

    def stored(
        self, contracts: Iterable[Stored], is_old: bool = False
    ) -> list[dict[str, Any]]:
        return [{"id": s.id, **self.contract(s.contract, is_old)} for s in contracts]


def _addresses(plan: Plan) -> list[dict[str, Any]]:
    keys = "service", "added", "removed"
    return [
        {"project_id": change.project_id, "owner": change.owner}
        | dict(zip(keys, difference, strict=True))
        for change in plan.books
        for difference in change.differences()
    ]


def plan_json(plan: Plan, verdict: Verdict) -> dict[str, Any]:
    shown = _Json(plan)
    return {
        "owners": plan.owners,
        "create": list(map(shown.contract, plan.creations)),
        "update": [
            {
                "id": old.id,
                "before": shown.contract(old.contract, is_old=True),
                "after": shown.contract(new),
            }
            for old, new in plan.updates
        ],
        "delete": shown.stored(plan.deletions, is_old=True),
        "unchanged": shown.stored(plan.unchanged),
        "held": shown.stored(plan.held),
        "addresses": _addresses(plan),
        "uncovered": list(map(vars, plan.uncovered)),
        "warnings": verdict.warnings,
        "not_executed": verdict.not_executed,
    }


def outcome_json(plan: Plan, outcome: "Outcome") -> dict[str, Any]:
    shown = _Json(plan)
    return {
        "owners": plan.owners,
        "created": shown.stored(outcome.created),
        "updated": shown.stored(outcome.updated),
        "deleted": shown.stored(outcome.deleted, is_old=True),
        "held": shown.stored(outcome.held),
        "addresses": _addresses(plan),
        "uncovered": list(map(vars, outcome.uncovered)),
    }
