"""Plans, outcomes and diagnostics, for people and as JSON."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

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
        owners = printable(", ".join(plan.owners))
        if plan.pending:
            yield (
                f"Plan for {owners}: {len(plan.creations)} to create, "
                f"{len(plan.updates)} to update, {len(plan.deletions)} to delete, "
                f"{len(plan.unchanged)} unchanged."
            )
        else:
            yield f"No changes for {owners}: {len(plan.unchanged)} unchanged."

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
        for name, value in {"flow": contract.flow, **contract.options()}.items():
            if name != "rules":
                yield f"    {name}: {_value(value) if value != '' else 'every frame'}"

    def _link(self, contract: Contract) -> str:
        source, destination = map(self.port, contract.link[:2])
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
    for contract in verdict.contracts:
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


def plan_json(plan: Plan, verdict: Verdict) -> dict[str, Any]:
    return {
        "owners": plan.owners,
        "create": [as_json(contract.attributes()) for contract in plan.creations],
        "update": [
            {
                "id": old.id,
                "before": as_json(old.contract.attributes()),
                "after": as_json(new.attributes()),
            }
            for old, new in plan.updates
        ],
        "delete": _stored(plan.deletions),
        "unchanged": _stored(plan.unchanged),
        "held": _stored(plan.held),
        "uncovered": list(map(vars, plan.uncovered)),
        "warnings": verdict.warnings,
        "not_executed": verdict.not_executed,
    }


def outcome_json(plan: Plan, outcome: "Outcome") -> dict[str, Any]:
    return {
        "owners": plan.owners,
        "created": _stored(outcome.created),
        "updated": _stored(outcome.updated),
        "deleted": _stored(outcome.deleted),
        "held": _stored(outcome.held),
        "uncovered": list(map(vars, outcome.uncovered)),
    }


def _stored(contracts: Iterable[Stored]) -> list[dict[str, Any]]:
    return [
        {"id": stored.id, **as_json(stored.contract.attributes())}
        for stored in contracts
    ]
