"""The process that plans a draft as ``ftc serve`` would, and changes nothing."""

import itertools
import json
import os
import pickle
import sys
from collections.abc import Iterator

from flowtap.client.api import Client
from flowtap.dashboard.login import Login
from flowtap.dashboard.policies.preview import Change, Draft, Preview, Problem
from ftc.cloud import books, contracts, inventory
from ftc.compile import plan
from ftc.compile.contract import Contract
from ftc.compile.rules import words
from ftc.errors import CloudError, FtcError
from ftc.language.diagnostics import Diagnostic, PolicyError
from ftc.scope import Scope
from ftc.stored.evaluator import Evaluator, Text
from ftc.stored.policies import label

_ROWS = 200
_LINES_OF_RULES = 200
_NICENESS = 5


def preview(draft: Draft, client: Client, project_id: str) -> Preview:
    # A member's view and rights, as the stored policy will have no more.
    scope = Scope(project_id)
    policy = Text(draft.id or "preview", 0, draft.name, draft.mode, draft.text)
    others = [
        Text(p.id, p.revision_number, p.name, p.mode, p.text)
        for p in client.policies(project_id=project_id)
    ]
    evaluator = Evaluator(policy, others, keep=0)
    compiled = evaluator.compiled
    if compiled.error:
        return Preview(_errors(compiled.error, draft))
    warnings = tuple(_problem(each, draft) for each in compiled.warnings)
    try:
        existing = contracts.owned(client, scope, [policy.id])
        facts = inventory.fetch(
            client.connection, compiled.tables, scope, for_plan=True
        )
        said, planned = evaluator.plan(
            facts, existing, scope, books.owned(client, scope, [policy.id])
        )
    except CloudError:
        # Not the draft's fault, and it may name the operator's internal addresses.
        raise
    except FtcError as error:
        return Preview(_errors(error, draft), warnings)
    not_run = (f"not run: {action}" for action in said.not_executed)
    return Preview(
        warnings=(*warnings, *map(Problem, (*said.warnings, *not_run))),
        counts={
            "create": len(planned.creations),
            "update": len(planned.updates),
            "delete": len(planned.deletions),
            "held": len(planned.held),
            "unchanged": len(planned.unchanged),
        },
        changes=tuple(itertools.islice(_changes(planned), _ROWS)),
        addresses=tuple(words.of_books(planned.books)[:_ROWS]),
        uncovered=tuple((u.port_id, u.reason) for u in planned.uncovered[:_ROWS]),
        uncovered_count=len({u.port_id for u in planned.uncovered}),
    )


def _errors(error: FtcError, draft: Draft) -> tuple[Problem, ...]:
    if isinstance(error, PolicyError):
        return tuple(_problem(each, draft) for each in error.errors)
    return tuple(Problem(line.strip()) for line in str(error).split("\n"))


def _problem(found: Diagnostic, draft: Draft) -> Problem:
    """Only what is wrong in the draft itself has a line in the editor."""
    if found.file == label(draft.name):
        return Problem(found.advice, found.line, found.column)
    return Problem(found.in_one_line())


def _changes(planned: plan.Plan) -> Iterator[Change]:
    """What stops being watched comes first, where a long list cannot hide it."""
    yield from (_change("delete", old.contract) for old in planned.deletions)
    for old, new in planned.updates:
        yield _change("update", new, old.contract)
    yield from (_change("create", new) for new in planned.creations)
    yield from (_change("held", old.contract) for old in planned.held)
    yield from (_change("unchanged", old.contract) for old in planned.unchanged)


def _change(kind: str, new: Contract, old: Contract | None = None) -> Change:
    def shown(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    attributes = new.changes_from(old) if old else new.options()
    details = [
        f"{name}: {f'{shown(getattr(old, name))} -> ' if old else ''}{shown(value)}"
        for name, value in attributes.items()
        if name != "rules"
    ]
    rules = []
    if "rules" in attributes:
        rules = (
            words.changes(old.rules, new.rules)
            if old
            else words.describe(attributes["rules"])
        )
    if len(rules) > _LINES_OF_RULES:
        rules = [*rules[:_LINES_OF_RULES], "..."]
    return Change(
        kind,
        new.action,
        new.src_port_id,
        new.dst_port_id,
        new.monitor_id,
        new.flow,
        tuple(details),
        tuple(rules),
    )


def _serve() -> None:
    os.nice(_NICENESS)
    asked: tuple[Draft, Login] = pickle.load(sys.stdin.buffer)
    draft, login = asked
    answer = preview(draft, Client(login.connect()), login.project_id)
    sys.stdout.buffer.write(pickle.dumps(answer))


if __name__ == "__main__":
    _serve()
