"""Compile a rule into steps that each work on a whole batch of bindings.

A binding is a tuple with one value for each variable of the current layout.
Steps are closures over ``itemgetter``: no Python is made from a policy's text.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import compress, islice, repeat
from operator import add, not_

from ftc.engine.calls import Calls
from ftc.engine.limits import LimitMeter
from ftc.engine.ordering import order
from ftc.engine.relation import Relation, Selection, key_of, row_of
from ftc.language.program import Atom, Call, Rule, Table, variables
from ftc.language.syntax import ANYTHING, Term, Variable
from ftc.language.values import Row

Step = Callable[[Collection[Row]], Collection[Row]]
Layout = list[Variable]

# Rows made between two looks at the meter.
_BATCH = 16_384
_CALLS = 64


class Pipeline:
    """Derives a rule's heads from the given rows of its ``seed`` atom.

    Without a seed, run it on one empty row.
    """

    def __init__(
        self,
        rule: Rule,
        seed: Atom | None,
        relations: Mapping[Table, Relation],
        calls: Calls,
        meter: LimitMeter,
    ) -> None:
        self._relations = relations
        self._calls = calls
        self._meter = meter
        self._steps: list[Step] = []
        self._layout: Layout = []

        rest = [condition for condition in rule.body if condition is not seed]
        conditions = order(rest, variables(seed.terms) if seed else (), relations)
        # live[i]: the variables that condition i, a later one or the head uses.
        live = [set(variables(rule.head.terms))]
        for condition in reversed(conditions):
            live.insert(0, live[0].union(variables(condition.terms)))

        if seed:
            self._steps.append(Selection.of(seed.terms).apply)
            self._scan(seed, live[0], lambda rows: rows)
        for position, condition in enumerate(conditions):
            self._forget_all_but(live[position])
            if isinstance(condition, Call):
                self._call(condition)
            else:
                self._match(condition, live[position + 1], not self._steps)
        self._project(rule.head.terms)

    def run(self, rows: Collection[Row]) -> Collection[Row]:
        for step in self._steps:
            self._meter.spend(len(rows))
            rows = step(rows)
            if not rows:
                break
        return rows

    def _scan(self, atom: Atom, live: set[Variable], source: Step) -> None:
        self._layout = [v for v in variables(atom.terms) if v in live]
        pick = row_of([atom.terms.index(v) for v in self._layout])
        self._steps.append(lambda rows: set(map(pick, source(rows))))

    def _match(self, atom: Atom, live: set[Variable], first: bool) -> None:
        relation, selection = self._relations[atom.table], Selection.of(atom.terms)
        named = variables(atom.terms)
        shared = [v for v in named if v in self._layout]
        fresh = [v for v in named if v not in self._layout and v in live]
        if first and fresh:
            self._scan(atom, live, lambda _: relation.select(selection))
            return
        columns = tuple(atom.terms.index(v) for v in shared)
        key = key_of([self._layout.index(v) for v in shared])

        if not fresh:
            holds = relation.keys(selection, columns).__contains__

            def test(rows: Collection[Row]) -> Collection[Row]:
                found = map(holds, map(key, rows))
                return list(compress(rows, map(not_, found) if atom.negated else found))

            self._steps.append(test)
            return

        index = relation.index(selection, columns, tuple(map(atom.terms.index, fresh)))
        self._layout = self._layout + fresh
        narrow = self._narrow(live)

        def join(rows: Collection[Row]) -> Collection[Row]:
            matches = list(map(index.get, map(key, rows), repeat(())))
            self._meter.join(sum(map(len, matches)))
            pairs = zip(rows, matches, strict=True)
            joined = (row + match for row, found in pairs for match in found)
            if narrow:
                return self._distinct(map(narrow, joined))
            result: list[Row] = []
            while batch := list(islice(joined, _BATCH)):
                self._meter.spend(len(batch))
                result += batch
            return result

        self._steps.append(join)

    def _call(self, call: Call) -> None:
        function = self._calls.function(call.builtin)
        inputs = self._arguments(call.inputs)
        fresh = [v for v in variables(call.outputs) if v not in self._layout]
        take = row_of([call.outputs.index(v) for v in fresh])
        self._layout = self._layout + fresh
        # An output that is a constant, or is bound already, must come out the same.
        checked = [i for i, term in enumerate(call.outputs) if term != ANYTHING]
        made = row_of(checked)
        expected = self._arguments([call.outputs[i] for i in checked])
        must_check = len(checked) > len(fresh)

        def step(rows: Collection[Row]) -> Collection[Row]:
            result = []
            for count, row in enumerate(rows, 1):
                if not count % _CALLS:
                    self._meter.spend(_CALLS * 10)
                outputs = function(inputs(row))
                holds = outputs is not None
                if outputs:
                    row += take(outputs)
                    holds = not must_check or made(outputs) == expected(row)
                if holds != call.negated:
                    result.append(row)
            return result

        self._steps.append(step)

    def _forget_all_but(self, live: set[Variable]) -> None:
        if narrow := self._narrow(live):
            self._steps.append(lambda rows: self._distinct(map(narrow, rows)))

    def _narrow(self, live: set[Variable]) -> Callable[[Row], Row] | None:
        """Drop variables from the layout, so that equal bindings can merge."""
        kept = [i for i, variable in enumerate(self._layout) if variable in live]
        if len(kept) == len(self._layout):
            return None
        self._layout = [self._layout[i] for i in kept]
        return row_of(kept)

    def _project(self, terms: Sequence[Term]) -> None:
        if list(terms) == self._layout:
            return
        columns, constants = self._columns(terms)
        pick = row_of(columns)
        self._steps.append(
            lambda rows: self._distinct(map(pick, map(add, rows, repeat(constants))))
        )

    def _arguments(self, terms: Sequence[Term]) -> Callable[[Row], Row]:
        columns, constants = self._columns(terms)
        pick = row_of(columns)
        return (lambda row: pick(row + constants)) if constants else pick

    def _columns(self, terms: Sequence[Term]) -> tuple[list[int], Row]:
        """Where the terms are in a binding that has their constants appended."""
        constants = tuple(term for term in terms if not isinstance(term, Variable))
        extended = [*self._layout, *constants]
        return [extended.index(term) for term in terms], constants

    def _distinct(self, rows: Iterator[Row]) -> set[Row]:
        result: set[Row] = set()
        while batch := list(islice(rows, _BATCH)):
            self._meter.spend(len(batch))
            result.update(batch)
        return result
