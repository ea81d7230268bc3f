"""Find out why a row holds, or why no such row does."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ftc.engine.evaluation import Model
from ftc.engine.relation import Selection
from ftc.language.program import Atom, Call, Condition, Rule, Table, needs
from ftc.language.syntax import ANYTHING, Term, Variable
from ftc.language.values import Row, Value

Bindings = dict[Variable, Value]


class Attempt(NamedTuple):
    """How far a rule's body got."""

    rule: Rule
    bindings: Bindings
    # The conditions that held, each with the row that it matched.
    held: tuple[tuple[Condition, Row], ...] = ()
    failed: Condition | None = None


def prove(model: Model, table: Table, row: Row) -> Attempt | None:
    """A derivation from earlier rows, or None for a row that was given."""
    when = model.history.get((table, row))
    if when is None:
        return None
    for rule in model.program.rules[table]:
        bindings = _unify(rule.head.terms, row, {})
        if bindings is not None and len(rule.head.terms) == len(row):
            for attempt in _search(model, Attempt(rule, bindings), rule.body, when):
                if attempt.failed is None:
                    return attempt
    raise AssertionError(f"no rule derives {row}")


def rule_for(model: Model, table: Table, row: Row) -> Rule | None:
    """A rule that derives the row. Needs no history."""
    for rule in model.program.rules.get(table, ()):
        bindings = _unify(rule.head.terms, row, {})
        if bindings is not None and len(rule.head.terms) == len(row):
            attempts = _search(model, Attempt(rule, bindings), rule.body, None)
            if any(attempt.failed is None for attempt in attempts):
                return rule
    return None


def failures(model: Model, table: Table, pattern: Sequence[Term]) -> Iterator[Attempt]:
    """For each rule that could give such a row, the attempt that got furthest."""
    for rule in model.program.rules.get(table, ()):
        pairs = zip(rule.head.terms, pattern, strict=False)
        given = [(t, value) for t, value in pairs if not isinstance(value, Variable)]
        bindings = _unify([t for t, _ in given], [value for _, value in given], {})
        if bindings is not None:
            attempts = _search(model, Attempt(rule, bindings), rule.body, None)
            failed = (attempt for attempt in attempts if attempt.failed)
            if best := max(failed, key=lambda a: len(a.held), default=None):
                yield best


def solutions(model: Model, rule: Rule) -> Iterator[Bindings]:
    """The tables that the body reads must have been computed."""
    attempts = _search(model, Attempt(rule, {}), rule.body, None)
    return (attempt.bindings for attempt in attempts if attempt.failed is None)


def failure(model: Model, rule: Rule) -> Attempt | None:
    """The attempt that got furthest, or None if the rule gives any row."""
    best = None
    for attempt in _search(model, Attempt(rule, {}), rule.body, None):
        if attempt.failed is None:
            return None
        if best is None or len(attempt.held) > len(best.held):
            best = attempt
    return best


def deepest(model: Model, attempt: Attempt) -> list[Attempt]:
    """It, the failure that its own failure comes from, and so on."""
    chain, seen = [attempt], set()
    while isinstance(failed := attempt.failed, Atom) and not failed.negated:
        wanted = substitute(failed.terms, attempt.bindings)
        deeper = next(failures(model, failed.table, wanted), None)
        if deeper is None or failed.table in seen:
            break
        seen.add(failed.table)
        chain.append(attempt := deeper)
    return chain


def substitute(terms: Sequence[Term], bindings: Bindings) -> tuple[Term, ...]:
    return tuple(bindings.get(t, t) if isinstance(t, Variable) else t for t in terms)


def matches(model: Model, condition: Condition, bindings: Bindings) -> Sequence[Row]:
    """The rows that fit the condition, as if it were not negated."""
    terms = substitute(condition.terms, bindings)
    if isinstance(condition, Atom):
        rows = model.relations[condition.table].select(Selection.of(terms))
        return rows if isinstance(rows, list) else list(rows)
    inputs = tuple(
        t for t in terms[: len(condition.inputs)] if not isinstance(t, Variable)
    )
    outputs = model.calls.function(condition.builtin)(inputs)
    if outputs is None or _unify(terms, inputs + outputs, {}) is None:
        return []
    return [inputs + outputs]


def _search(
    model: Model, attempt: Attempt, waiting: Sequence[Condition], before: int | None
) -> Iterator[Attempt]:
    """Every way through the body, depth first, to its end or to a failure."""
    if not waiting:
        yield attempt
        return
    model.meter.spend(20 * len(waiting))
    bindings = attempt.bindings
    options = [
        (condition, matches(model, condition, bindings))
        for condition in waiting
        if all(variable in bindings for variable in needs(condition))
    ]
    condition, rows = min(
        options, key=lambda o: int(not o[1]) if o[0].negated else len(o[1])
    )
    if condition.negated == bool(rows):
        yield attempt._replace(failed=condition)
        return
    rest = [other for other in waiting if other is not condition]
    for row in rows or [()]:
        if before is not None and not isinstance(condition, Call):
            when = model.history.get((condition.table, row), 0)
            if when >= before and not condition.negated:
                continue
        extended = _unify(condition.terms, row, bindings)
        assert extended is not None
        held = (*attempt.held, (condition, row))
        yield from _search(model, Attempt(attempt.rule, extended, held), rest, before)


def _unify(
    terms: Sequence[Term], values: Sequence[Value], bindings: Bindings
) -> Bindings | None:
    bindings = dict(bindings)
    for term, value in zip(terms, values, strict=False):
        if term == ANYTHING:
            continue
        if isinstance(term, Variable):
            term = bindings.setdefault(term, value)
        if term != value:
            return None
    return bindings
