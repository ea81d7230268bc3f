"""From a checked program to a plan for a live cloud."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from openstack.connection import Connection

from flowtap.client.api import Client
from ftc import sandbox
from ftc.cloud import books, contracts, inventory
from ftc.compile import plan, safeguard
from ftc.compile.verdict import Verdict
from ftc.engine.evaluation import Facts
from ftc.language.program import Program
from ftc.scope import Scope

Decide = Callable[[Program, Facts, Mapping[str, str]], Verdict]


class Prepared(NamedTuple):
    facts: Facts
    verdict: Verdict
    plan: plan.Plan


def prepare(
    connection: Connection,
    program: Program,
    scope: Scope,
    name: str | None = None,
    decide: Decide = sandbox.decide,
    *,
    allow_unprotect: bool = False,
) -> Prepared:
    """Fetch, evaluate and plan; `ftc.cloud.apply.apply` does the rest.

    Changes nothing. A `CloudError` is worth a retry; any other `FtcError` is the
    policy's fault. Check the program with the scope's ``admin``.
    """
    facts = inventory.fetch(connection, program.datasource_tables, scope, for_plan=True)
    owners = scope.owners(program.policies, name)
    verdict = decide(program, facts, owners)
    existing = contracts.owned(Client(connection), scope, verdict.owners)
    if allow_unprotect:
        verdict = dataclasses.replace(verdict, stranded=())
    had = books.owned(Client(connection), scope, verdict.owners)
    changes = plan.make(verdict, existing, facts, scope, had)
    if not allow_unprotect:
        inputs = program, facts, owners, sandbox.TENANT_LIMITS
        safeguard.refuse_slips(
            verdict,
            existing,
            lambda olds: sandbox.call(safeguard.slips, (*inputs, olds)),
        )
    return Prepared(facts, verdict, changes)
