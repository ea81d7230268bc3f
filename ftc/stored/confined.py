"""What runs in the sandbox: all that a policy's text can make slow.

The worker keeps a program only as bytes, since even to unpickle a large one
would hold its interpreter lock against the other projects.
"""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass

from ftc import sandbox
from ftc.compile import audit, safeguard, verdict
from ftc.compile.contract import Stored, Uncovered
from ftc.engine.evaluation import Facts
from ftc.errors import FtcError
from ftc.language.diagnostics import Diagnostic, PolicyError
from ftc.stored import likeness, policies
from ftc.stored.likeness import Likeness


@dataclass(frozen=True)
class Compiled:
    # The prefixes of the policies on which this depends; None may be any.
    consulted: frozenset[str] | None
    error: FtcError | None = None
    program: bytes = b""
    tables: frozenset[str] = frozenset()
    empty: bool = False
    warnings: tuple[Diagnostic, ...] = ()
    likeness: Likeness | None = None


def compile_(name: str, text: str, others: Mapping[str, str]) -> Compiled:
    project = policies.Project(others)
    try:
        program = project.link(name, text)
    except PolicyError as error:
        return Compiled(frozenset(project.consulted), error)
    return Compiled(
        frozenset(project.consulted),
        program=pickle.dumps(program),
        tables=program.datasource_tables,
        empty=program.is_empty,
        warnings=tuple(program.warnings),
        likeness=likeness.of(program),
    )


def decide(pickled: bytes, facts: Facts, owner: str, mode: str) -> verdict.Verdict:
    if mode not in list(policies.Mode):
        raise FtcError(f"this ftc serve is too old for the mode '{mode}'")
    program = pickle.loads(pickled)
    owners = dict.fromkeys(program.policies, owner)
    said = verdict.decide(program, facts, owners, sandbox.TENANT_LIMITS)
    return audit.of(said) if mode == policies.Mode.AUDIT else said


def slips(
    pickled: bytes, facts: Facts, owner: str, olds: list[Stored]
) -> tuple[Uncovered, ...]:
    program = pickle.loads(pickled)
    owners = dict.fromkeys(program.policies, owner)
    return safeguard.slips(program, facts, owners, sandbox.TENANT_LIMITS, olds)
