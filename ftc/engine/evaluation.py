"""Semi-naive evaluation of a program, one stratum after another."""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Mapping

from flowtap.collector import collector_paused
from ftc.engine.calls import Calls
from ftc.engine.limits import LimitMeter, Limits
from ftc.engine.ordering import separable
from ftc.engine.pipeline import Pipeline
from ftc.engine.relation import Relation
from ftc.errors import AdviceError, FtcError, LimitError
from ftc.language.diagnostics import Diagnostic, PolicyError
from ftc.language.program import Atom, Call, Program, Rule, Table, variables
from ftc.language.values import Row

Facts = Mapping[str, Collection[Row]]


class Model:
    """The rows that a program derives from facts, computed when first asked for.

    A rule that breaks a limit raises a ``PolicyError`` that points at it.
    """

    def __init__(
        self,
        program: Program,
        facts: Facts,
        limits: Limits | None = None,
        *,
        keep_history: bool = False,
    ) -> None:
        self.program = program
        self.meter = LimitMeter(limits or Limits())
        self.calls = Calls(self.meter)
        self.relations: dict[Table, Relation] = {}
        # When each derived row appeared. A proof may only cite earlier rows.
        self.history: dict[tuple[Table, Row], int] = {}
        self._keep_history = keep_history
        self._clock = 0
        self.facts = facts
        self._complete: set[Table] = set()

    def rows(self, tables: Iterable[Table]) -> set[Row]:
        tables = list(tables)
        self.compute(tables)
        return set().union(*(self.relations[table].rows for table in tables))

    def compute(self, tables: Iterable[Table]) -> None:
        needed = self._dependencies(tables)
        with collector_paused():
            for table in needed:
                self.relations[table] = Relation(self._given(table), self.meter)
            for stratum in self.program.strata:
                if stratum[0] in needed:
                    self._solve(stratum)
        self._complete |= needed

    def _dependencies(self, tables: Iterable[Table]) -> set[Table]:
        needed: set[Table] = set()
        waiting = list(tables)
        while waiting:
            table = waiting.pop()
            if table not in needed and table not in self._complete:
                needed.add(table)
                for rule in self.program.rules.get(table, ()):
                    waiting += (c.table for c in rule.body if isinstance(c, Atom))
        return needed

    def _given(self, table: Table) -> Collection[Row]:
        rows = self.facts.get(table.name, ())
        width = self.program.widths.get(table, 0)
        stated = self.program.facts.get(table, ())
        defined = bool(stated) or table in self.program.rules
        found = len(next(iter(rows))) if rows else width
        if found < width or (defined and found > width):
            raise FtcError(
                f"the facts give '{table.name}' {found} columns, and the policy "
                f"gives it {width}"
            )
        if not defined:
            return rows
        given = set(rows)
        for row, _ in stated:
            self.meter.spend(1)
            given.add(row)
        return given

    def _solve(self, stratum: tuple[Table, ...]) -> None:
        members = set(stratum)
        readers: dict[Table, list[tuple[Rule, Atom]]] = defaultdict(list)
        # Without new values, a recursion must end by itself.
        inventive = None
        rule = self.program.rules[stratum[0]][0]
        try:
            for rule in (r for table in stratum for r in self.program.rules[table]):
                seeds = [c for c in rule.body if type(c) is Atom and c.table in members]
                for seed in seeds:
                    readers[seed.table].append((rule, seed))
                if not seeds:
                    self._add(rule.head.table, self._derive(rule))
                elif any(isinstance(c, Call) and c.outputs for c in rule.body):
                    inventive = rule

            news = {table: set(self.relations[table].rows) for table in readers}
            pipelines: dict[int, Pipeline] = {}
            rounds = 0
            while news:
                rounds += 1
                if rounds.bit_count() == 1:
                    # The tables have grown, so other join orders may be better.
                    pipelines.clear()
                if inventive and rounds > self.meter.limits.rounds:
                    rule = inventive
                    raise LimitError(
                        "the recursion still makes new values at the limit of "
                        f"{rounds - 1:,} rounds",
                        "bound it with a condition such as lt(x, 100)",
                    )
                latest, news = news, {}
                for table, rows in latest.items():
                    for rule, seed in readers[table]:
                        if id(seed) not in pipelines:
                            pipelines[id(seed)] = self._pipeline(rule, seed)
                        head = rule.head.table
                        if fresh := self._add(head, pipelines[id(seed)].run(rows)):
                            news.setdefault(head, set()).update(fresh)
        except AdviceError as error:
            where = rule.head.span
            refusal = Diagnostic.at(where, "error", "limit", error.message, error.hint)
            raise PolicyError([refusal]) from None

    def _derive(self, rule: Rule) -> Collection[Row]:
        """For a rule that reads only complete tables."""
        head, body = rule
        parts: dict[Table, Relation] = {}
        for part in list(separable(body)):
            body = tuple(condition for condition in body if condition not in part)
            used = {v for other in (head, *body) for v in variables(other.terms)}
            named = variables(tuple(term for c in part for term in c.terms))
            table = Table("", f"part {len(parts)}")
            atom = Atom(table, tuple(v for v in named if v in used), head.span)
            rows = self._pipeline(Rule(atom, tuple(part)), None).run([()])
            parts[table] = Relation(rows, self.meter)
            body += (atom,)
        return self._pipeline(Rule(head, body), None, parts).run([()])

    def _pipeline(
        self, rule: Rule, seed: Atom | None, parts: dict[Table, Relation] | None = None
    ) -> Pipeline:
        self.meter.spend(100 * len(rule.body))
        relations = ChainMap(parts, self.relations) if parts else self.relations
        return Pipeline(rule, seed, relations, self.calls, self.meter)

    def _add(self, table: Table, rows: Collection[Row]) -> set[Row]:
        relation = self.relations[table]
        fresh = (rows if isinstance(rows, set) else set(rows)).difference(relation.rows)
        if fresh:
            self.meter.store(len(fresh))
            relation.grow(fresh)
            if self._keep_history:
                self._clock += 1
                self.history.update(((table, row), self._clock) for row in fresh)
        return fresh
