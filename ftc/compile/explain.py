"""Write out the rules and facts behind a port's contracts, or why it has none."""

from collections.abc import Iterator, Sequence

from ftc.compile.rules.tables import SERVICE
from ftc.engine import proof
from ftc.engine.evaluation import Model
from ftc.language import schema
from ftc.language.program import TAP, Atom, Call, Condition, Table
from ftc.language.syntax import ANYTHING, Term, Variable
from ftc.language.values import Row, in_order, printable, show, show_atom

_DEPTH = 40
_INDENT = "  "


def taps_of(model: Model, port_id: str) -> list[tuple[Table, Row]]:
    return [
        (table, row)
        for table in model.program.defined(TAP)
        for row in in_order(r for r in model.rows([table]) if r[0] == port_id)
    ]


def protections_of(model: Model, port_id: str) -> list[tuple[Table, Row]]:
    """The rows that put the port in a service, and that protect that service."""
    found = []
    for protect in model.program.guards:
        service = Table(protect.policy, SERVICE)
        for member in _memberships(model, service, port_id):
            rows = in_order(r for r in model.rows([protect]) if r[0] == member[0])
            if rows:
                found += [(service, member), *((protect, row) for row in rows)]
    return found


def _memberships(model: Model, service: Table, port_id: str) -> list[Row]:
    return in_order(row for row in model.rows([service]) if row[1] == port_id)


class Explainer:
    """Needs a model that keeps its history."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._shown: set[object] = set()

    def why(self, table: Table, row: Row) -> list[str]:
        self._shown.clear()
        return list(self._why(table, row, row, 0))

    def cause(self, attempt: proof.Attempt, effect: str) -> str:
        """One line on where a rule fails. This needs no history."""
        conditions = (
            self._condition(each.failed, each.bindings)
            for each in proof.deepest(self._model, attempt)
            if each.failed
        )
        chain = ", as ".join(f"{condition} fails" for condition in conditions)
        return f"the rule at {attempt.rule.head.span} {effect}, as {chain}"

    def why_no_tap(self, port_id: str, kind: str = "port") -> list[str]:
        self._shown.clear()
        tables = self._model.program.defined(TAP)
        self._model.compute(tables)
        lines = [line for t in tables for line in self._why_not(t, (port_id,), 1)]
        for protect in self._model.program.guards:
            lines += self._why_unprotected(protect, port_id)
        return lines or [f"{_INDENT}no rule for flowtap:tap could name this {kind}"]

    def _why_unprotected(self, protect: Table, port_id: str) -> Iterator[str]:
        service = Table(protect.policy, SERVICE)
        self._model.compute([service, protect])
        members = _memberships(self._model, service, port_id)
        if not members:
            yield f"{_INDENT}it is in no service"
            yield from self._why_not(service, (ANYTHING, port_id), 1)
        for name, _ in members:
            yield f"{_INDENT}it is in the service {show(name)}, which is not protected"
            yield from self._why_not(protect, (name,), 1)

    def _why(
        self, table: Table, row: Row, terms: Sequence[Term], depth: int
    ) -> Iterator[str]:
        line = _INDENT * depth + self._atom(table, terms)
        if (table, row) not in self._model.history:
            stated = self._model.program.facts.get(table, ())
            span = next((span for other, span in stated if other == row), None)
            yield f"{line}  [{f'fact at {span}' if span else 'inventory'}]"
        elif (table, row) in self._shown:
            yield f"{line}  [see above]"
        elif depth >= _DEPTH:
            yield f"{line}  [and so on]"
        else:
            self._shown.add((table, row))
            attempt = proof.prove(self._model, table, row)
            assert attempt
            yield f"{line}  [rule at {attempt.rule.head.span}]"
            for condition, match in sorted(attempt.held, key=lambda h: h[0].span.start):
                if isinstance(condition, Atom) and not condition.negated:
                    terms = proof.substitute(condition.terms, attempt.bindings)
                    yield from self._why(condition.table, match, terms, depth + 1)
                else:
                    text = self._condition(condition, attempt.bindings)
                    yield _INDENT * (depth + 1) + text

    def _why_not(
        self, table: Table, terms: Sequence[Term], depth: int
    ) -> Iterator[str]:
        question = table, tuple(ANYTHING if type(t) is Variable else t for t in terms)
        if question in self._shown or depth >= _DEPTH:
            return
        self._shown.add(question)
        inner = _INDENT * (depth + 1)
        for rule, bindings, held, failed in proof.failures(self._model, table, terms):
            assert failed
            yield f"{_INDENT * depth}the rule at {rule.head.span} does not apply:"
            for condition, _ in held:
                yield f"{inner}holds: {self._condition(condition, bindings)}"
            yield f"{inner}fails: {self._condition(failed, bindings)}"
            if isinstance(failed, Call):
                continue
            wanted = proof.substitute(failed.terms, bindings)
            if failed.negated:
                row = in_order(proof.matches(self._model, failed, bindings))[0]
                yield from self._why(failed.table, row, wanted, depth + 2)
            else:
                yield from self._why_not(failed.table, wanted, depth + 2)

    def _condition(self, condition: Condition, bindings: proof.Bindings) -> str:
        terms = proof.substitute(condition.terms, bindings)
        if isinstance(condition, Call):
            text = show_atom(condition.builtin, map(_term, terms))
        else:
            text = self._atom(condition.table, terms)
        return f"not {text}" if condition.negated else text

    def _atom(self, table: Table, terms: Sequence[Term]) -> str:
        label = printable(self._model.program.label(table))
        columns = schema.TABLES.get(table.name, ())
        if columns and ANYTHING in terms:
            pairs = zip(columns, terms, strict=True)
            named = (f"{name}={_term(t)}" for name, t in pairs if t != ANYTHING)
            return show_atom(label, named)
        return show_atom(label, map(_term, terms))


def _term(term: Term) -> str:
    return term.name if isinstance(term, Variable) else show(term)
