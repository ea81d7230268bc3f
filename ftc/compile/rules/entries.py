"""The rows of one policy's rule tables, read, and each with its place in the text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

from ftc.compile.rules import tables
from ftc.compile.rules.requests import Request, advice, brief
from ftc.engine import proof
from ftc.engine.evaluation import Model
from ftc.errors import AdviceError
from ftc.language.diagnostics import Report, did_you_mean
from ftc.language.program import GUARDS, INSPECT, ISOLATE, Atom, Program, Rule, Table
from ftc.language.source import Span
from ftc.language.syntax import Term, Variable
from ftc.language.values import Row, Value, in_order

CODE = "rules"


class Entry(NamedTuple):
    table: str
    row: tuple[Term, ...]
    # By column, as `tables.read` gives them.
    values: dict[str, Any]


class Entries:
    """With a model, all rows. Without, those that the text states as facts."""

    def __init__(
        self, program: Program, policy: str, report: Report, model: Model | None = None
    ) -> None:
        self._program, self._policy, self._model = program, policy, model
        self._report = report
        self._spans = {
            (name, row): span
            for name in tables.COLUMNS
            for row, span in reversed(program.facts.get(Table(policy, name), ()))
        }

    def of(self, name: str, rows: Iterable[Row] | None = None) -> Iterator[Entry]:
        """Leaves out, and reports, the rows with a value that makes no sense."""
        for row in self._in_order(name) if rows is None else rows:
            self.spend(200)
            if entry := self._read(name, row):
                yield entry

    def rows(self, name: str) -> Collection[Row]:
        table = Table(self._policy, name)
        if self._model and table in self._program.defined(name):
            return self._model.rows([table])
        return [row for row, _ in self._program.facts.get(table, ())]

    def _in_order(self, name: str) -> Iterable[Row]:
        rows = self.rows(name)
        if not self._model:
            return rows
        if name in (*GUARDS, INSPECT) and self._program.reads_cluster:
            # From a pod's empty label. `Services` reports that pod.
            rows = [r for r in rows if r[0] != "" or (name, r) in self._spans]
        return in_order(rows)

    def check_heads(self) -> None:
        """Check the constants in the heads of rules."""
        for name in tables.COLUMNS:
            for rule in self._rules(name):
                self.spend(200)
                if self._read(name, rule.head.terms, rule.head) and (
                    name == tables.MAY_REQUEST
                ):
                    self._check_requests_of(rule)

    def _check_requests_of(self, rule: Rule) -> None:
        """Only warns, as the rule's other conditions may leave a value out."""
        head, span = rule.head, rule.head.term_spans[-1]
        for text in self._stated(head.terms[-1], rule):
            try:
                meanings = tables.read("request", text)
            except AdviceError as error:
                self._report.warning(span, CODE, error.message, error.hint)
            else:
                self.check_request(Entry(head.table.name, (text,), {}), meanings, span)

    def _stated(self, term: Term, rule: Rule) -> Iterator[Value]:
        """The values in the text that can reach a term of a rule, through any table."""
        pending, visited = [(term, rule)], set()
        for term, rule in pending:  # The loop appends to what it iterates over.
            if not isinstance(term, Variable):
                yield term
                continue
            for atom in rule.body:
                if not isinstance(atom, Atom) or atom.negated or atom in visited:
                    continue
                if term in atom.terms:
                    visited.add(atom)
                    at = atom.terms.index(term)
                    facts = self._program.facts.get(atom.table, ())
                    rules = self._program.rules.get(atom.table, ())
                    self.spend(len(facts) + len(rules))
                    pending += ((row[at], rule) for row, _ in facts if _fits(atom, row))
                    pending += (
                        (other.head.terms[at], other)
                        for other in rules
                        if _fits(atom, other.head.terms)
                    )

    def check_request(
        self, entry: Entry, meanings: Sequence[Request], span: Span | None = None
    ) -> None:
        """Only a warning, since a stored policy with such a rule must stay in force."""
        if not self._report.wants_warnings:
            return
        hints = list(map(advice, meanings))
        if all(hints):
            text = brief(str(entry.row[-1]))
            message = f"{text} is taken literally, so it will not match what you mean"
            span = span or self.place(entry, "request")
            self._report.warning(span, CODE, message, hints[0])

    @property
    def only_isolates(self) -> bool:
        """Whether the switch enforces all of the policy, so that no request is read."""
        ours = {t.name for t in self._program.guards if t.policy == self._policy}
        return ours == {ISOLATE}

    def spend(self, work: int) -> None:
        if self._model:
            self._model.meter.spend(work)

    def may_have(self, name: str, **values: Value) -> bool:
        """Whether evaluation might add such a row to those that `of` gives."""
        if self._model:
            return False
        self.spend(len(self._rules(name)))
        return any(
            all(
                isinstance(term, Variable) or values.get(column, term) == term
                for column, term in zip(
                    tables.COLUMNS[name], rule.head.terms, strict=False
                )
            )
            for rule in self._rules(name)
        )

    def error(self, entry: Entry, column: str, message: str, hint: str) -> None:
        self._report.error(self.place(entry, column), CODE, message, hint)

    def warning(self, entry: Entry, column: str, message: str, hint: str) -> None:
        if self._report.wants_warnings:
            self._report.warning(self.place(entry, column), CODE, message, hint)

    def place(self, entry: Entry, column: str = "") -> Span:
        columns = tables.COLUMNS[entry.table]
        at = columns.index(column) if column in columns[: len(entry.row)] else None
        row = cast(Row, entry.row)
        if span := self._spans.get((entry.table, row)):
            return span if at is None else _argument(span, entry.row, at)
        table = Table(self._policy, entry.table)
        rule = proof.rule_for(self._model, table, row) if self._model else None
        if rule is None:  # The row came from a facts file.
            return self._first_place()
        return rule.head.span if at is None else rule.head.term_spans[at]

    @cached_property
    def declared(self) -> dict[str, None] | None:
        """The names that ``service`` can have, or None if the cloud decides them."""
        table = Table(self._policy, tables.SERVICE)
        names: list[Term] = [row[0] for row, _ in self._program.facts.get(table, ())]
        for rule in self._rules(tables.SERVICE):
            name = rule.head.terms[0]
            if not isinstance(name, Variable):
                names.append(name)
            elif (listed := self._listed(name, rule)) is not None:
                names += listed
            else:
                return None
        if self._model and table in self._program.widths:
            names += sorted({str(row[0]) for row in self._model.rows([table])})
        return dict.fromkeys(map(str, names))

    def _listed(self, name: Variable, rule: Rule) -> list[Value] | None:
        for atom in rule.body:
            if not isinstance(atom, Atom) or atom.negated or name not in atom.terms:
                continue
            facts = self._program.facts.get(atom.table)
            if facts and atom.table not in self._program.rules:
                self.spend(len(facts))
                return [row[atom.terms.index(name)] for row, _ in facts]
        return None

    def _rules(self, name: str) -> list[Rule]:
        return self._program.rules.get(Table(self._policy, name), [])

    def _first_place(self) -> Span:
        guard = next(t for t in self._program.guards if t.policy == self._policy)
        stated = self._program.facts.get(guard)
        return stated[0][1] if stated else self._rules(guard.name)[0].head.span

    def _read(
        self, name: str, row: tuple[Term, ...], head: Atom | None = None
    ) -> Entry | None:
        entry = Entry(name, row, {})
        sound = True
        for at, column in enumerate(tables.COLUMNS[name][: len(row)]):
            term = row[at]
            if isinstance(term, Variable):
                continue
            try:
                entry.values[column] = tables.read(column, term)
                if column in tables.REFERENCES:
                    self._require_service(str(term))
            except AdviceError as error:
                span = head.term_spans[at] if head else self.place(entry, column)
                self._report.error(span, CODE, error.message, error.hint)
                sound = False
        return entry if sound else None

    def _require_service(self, name: str) -> None:
        if self.declared is not None and name not in self.declared:
            hint = f"say what it is made of, with service({brief(name)}, ...)"
            hint = did_you_mean(name, self.declared, hint)
            raise AdviceError(f"there is no service {brief(name)}", hint)


def _fits(atom: Atom, row: tuple[Term, ...]) -> bool:
    return all(
        one == other or isinstance(one, Variable) or isinstance(other, Variable)
        for one, other in zip(atom.terms, row, strict=False)
    )


def _argument(fact: Span, row: tuple[Term, ...], wanted: int) -> Span:
    """A program keeps no places for a fact's arguments, so look for it."""
    text = fact.text
    start = end = text.find("(")
    for value in row[: wanted + 1]:
        if (start := text.find(str(value), end)) < 0:
            return fact
        end = start + len(str(value))
    quote = isinstance(row[wanted], str)
    return Span(fact.source, fact.start + start - quote, fact.start + end + quote)
