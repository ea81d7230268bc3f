"""From a checked program to a plan for a live cloud."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from openstack.connection import Connection

from flowtap.client.api import Client
from ftc import plan, sandbox
from ftc.cloud import contracts, inventory
from ftc.engine.evaluation import Facts
from ftc.language.program import Program
from ftc.scope import Scope
from ftc.verdict import Verdict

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
) -> Prepared:
    """Fetch, evaluate and plan; `ftc.cloud.apply.apply` does the rest.

    Changes nothing. A `CloudError` is worth a retry; any other `FtcError` is the
    policy's fault. Check the program with the scope's ``admin``.
    """
    facts = inventory.fetch(connection, program.datasource_tables, scope, for_plan=True)
    verdict = decide(program, facts, scope.owners(program.policies, name))
    existing = contracts.owned(Client(connection), scope, verdict.owners)
    return Prepared(facts, verdict, plan.make(verdict, existing, facts, scope))
