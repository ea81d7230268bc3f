"""Find the ports that a rule selects, and for which it has no destination."""

from collections.abc import Iterator

from ftc.compile.contract import Uncovered
from ftc.compile.explain import Explainer
from ftc.engine import proof
from ftc.engine.evaluation import Model
from ftc.language.program import TAP, Condition, Rule, variables
from ftc.language.syntax import Variable


def of(model: Model) -> Iterator[Uncovered]:
    """Only where the destination is the same for all sources.

    Otherwise the lack of one may be how the rule leaves a port out.
    """
    for table in model.program.defined(TAP):
        # Another rule may stand in with another destination.
        served = {(row[0], *row[2:4]) for row in model.rows([table])}
        for rule in model.program.rules.get(table, ()):
            finding = _finding_the_destination(rule)
            attempt = proof.failure(model, rule._replace(body=finding))
            if attempt is None:
                continue
            reason = Explainer(model).cause(attempt, "has no destination")
            rest = tuple(each for each in rule.body if each not in finding)
            for bindings in proof.solutions(model, rule._replace(body=rest)):
                row = proof.substitute(rule.head.terms, bindings)
                if (row[0], *row[2:4]) not in served:
                    yield Uncovered(str(row[0])[:255], reason)


def _finding_the_destination(rule: Rule) -> tuple[Condition, ...]:
    """The conditions that lead to the destination, if none leads to the source."""
    source, destination = rule.head.terms[:2]
    reached = {destination} if isinstance(destination, Variable) else set()
    found: tuple[Condition, ...] = ()
    while True:
        wider = tuple(c for c in rule.body if not reached.isdisjoint(c.terms))
        if len(wider) == len(found):
            return () if source in reached else found
        found = wider
        reached.update(v for each in found for v in variables(each.terms))
