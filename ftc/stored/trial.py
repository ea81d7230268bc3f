"""Find what would keep a stored policy's new text from being applied.

Neutron imports this, so it must not need openstacksdk.
"""

import dataclasses

from ftc import sandbox
from ftc.compile import plan
from ftc.engine.evaluation import Facts
from ftc.engine.limits import out_of_time
from ftc.errors import FtcError
from ftc.language.program import Atom, Program

# The trial takes an API worker's time, so a policy that needs longer is left to ``ftc
# serve``.
_LIMITS = dataclasses.replace(sandbox.TENANT_LIMITS, seconds=1)

EMPTY = "the text is empty; to stop watching, delete the policy"


def run(program: Program, facts: Facts, has_contracts: bool) -> None:
    """Raises `FtcError`. Tables that ``facts`` lacks are tried as empty."""
    if has_contracts and program.is_empty:
        raise FtcError(EMPTY)
    lacking = program.datasource_tables - facts.keys()
    bodies = (rule.body for rules in program.rules.values() for rule in rules)
    conditions = (condition for body in bodies for condition in body)
    if lacking and any(isinstance(c, Atom) and c.negated for c in conditions):
        # Under a negation, an empty table could cause errors that the real rows would
        # not.
        return
    whole = {**dict.fromkeys(lacking, ()), **facts}
    try:
        said = sandbox.decide(
            program, whole, dict.fromkeys(program.policies, ""), _LIMITS
        )
    except FtcError as error:
        if out_of_time(_LIMITS).message in str(error):
            return
        raise
    plan.refuse_errors(said)
