"""What runs in the sandbox: all that a policy's text can make slow.

The worker keeps a program only as bytes, since even to unpickle a large one
would hold its interpreter lock against the other projects.
"""

import dataclasses
import pickle
from collections.abc import Mapping
from dataclasses import dataclass

from flowtap.model.contract import Action, FailureMode
from ftc import sandbox, stored, verdict
from ftc.contract import Contract, Uncovered
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language.diagnostics import PolicyError

_NO_AUDIT = (
    "an inline monitor takes no copies, so a redirect to it cannot be audited, and "
    "one that exists stays in force; forward to a passive monitor instead"
)


@dataclass(frozen=True)
class Compiled:
    # The prefixes of the policies on which this depends; None may be any.
    consulted: frozenset[str] | None
    error: str = ""
    program: bytes = b""
    tables: frozenset[str] = frozenset()
    empty: bool = False
    warnings: tuple[str, ...] = ()


def compile_(name: str, text: str, others: Mapping[str, str]) -> Compiled:
    project = stored.Project(others)
    try:
        program = project.link(name, text)
    except PolicyError as error:
        return Compiled(frozenset(project.consulted), describe(error))
    stated = {table.policy for table in (*program.rules, *program.facts)}
    return Compiled(
        frozenset(project.consulted),
        program=pickle.dumps(program),
        tables=program.datasource_tables,
        empty=stated.isdisjoint(program.policies),
        warnings=tuple(
            f"{w.file}, line {w.line}, column {w.column}: {w.message}"
            for w in program.warnings
        ),
    )


def decide(pickled: bytes, facts: Facts, owner: str, mode: str) -> verdict.Verdict:
    if mode not in list(stored.Mode):
        raise FtcError(f"this ftc serve is too old for the mode '{mode}'")
    program = pickle.loads(pickled)
    owners = dict.fromkeys(program.policies, owner)
    said = verdict.decide(program, facts, owners, sandbox.TENANT_LIMITS)
    if mode == stored.Mode.ENFORCE:
        return said
    blocking = set(filter(_needs_redirect, said.contracts))
    audited = (_audited(c) for c in said.contracts if c not in blocking)
    refused = {Uncovered(c.src_port_id, _NO_AUDIT) for c in blocking}
    return dataclasses.replace(
        said,
        contracts=tuple(dict.fromkeys(audited)),
        uncovered=tuple(sorted({*said.uncovered, *refused})),
    )


def describe(error: FtcError) -> str:
    if not isinstance(error, PolicyError):
        return str(error)
    return "\n".join(
        f"{e.file}, line {e.line}, column {e.column}: {e.message}; {e.hint}"
        for e in error.errors
    )


def _needs_redirect(contract: Contract) -> bool:
    return bool(contract.monitor_id) and contract.action == Action.REDIRECT


def _audited(contract: Contract) -> Contract:
    """The delivery stays, so that the monitor sees what it would if enforced."""
    return dataclasses.replace(
        contract, action=Action.FORWARD.value, failure_mode=FailureMode.CLOSED.value
    )
