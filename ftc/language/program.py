"""Policies after checking: every name resolved, every rule safe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ftc.errors import FtcError
from ftc.language import schema
from ftc.language.diagnostics import Diagnostic, did_you_mean
from ftc.language.source import Span
from ftc.language.syntax import ANYTHING, Term, Variable
from ftc.language.values import Row

TAP = "execute[flowtap:tap]"
PROTECT = "execute[flowtap:protect]"
ISOLATE = "execute[flowtap:isolate]"
INSPECT = "execute[flowtap:inspect]"
EDGE_BLOCK = "execute[flowtap:edge_block]"
#: The actions that enforce a service's rules.
GUARDS = (PROTECT, ISOLATE)
ACTIONS = (TAP, *GUARDS, INSPECT, EDGE_BLOCK)


class Table(NamedTuple):
    # Empty for a table that comes from outside, such as "neutronv2:ports".
    policy: str
    name: str

    @property
    def is_action(self) -> bool:
        return self.name.startswith("execute[")


class Atom(NamedTuple):
    table: Table
    # May be fewer than the table's columns; the rest match anything.
    terms: tuple[Term, ...]
    span: Span
    negated: bool = False
    # Known for a rule's head.
    term_spans: tuple[Span, ...] = ()


class Call(NamedTuple):
    builtin: str
    inputs: tuple[Term, ...]
    outputs: tuple[Term, ...]
    span: Span
    negated: bool = False

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.inputs + self.outputs


Condition = Atom | Call


class Rule(NamedTuple):
    head: Atom
    body: tuple[Condition, ...]


def variables(terms: tuple[Term, ...]) -> list[Variable]:
    """Each named variable once, in order of appearance."""
    named = (term for term in terms if isinstance(term, Variable) and term != ANYTHING)
    return list(dict.fromkeys(named))


def needs(condition: Condition) -> list[Variable]:
    """The variables that other conditions must bind before this one can run."""
    if condition.negated:
        return variables(condition.terms)
    return variables(condition.inputs) if isinstance(condition, Call) else []


@dataclass(frozen=True)
class Program:
    policies: tuple[str, ...]
    # The facts that the policies state, each with its place.
    facts: Mapping[Table, list[tuple[Row, Span]]]
    rules: Mapping[Table, list[Rule]]
    # Groups of tables that depend on each other, each after those that it reads.
    strata: tuple[tuple[Table, ...], ...]
    # The widest use of every table that a policy defines or reads.
    widths: Mapping[Table, int]
    # Tables that neither a policy nor a datasource has, each with its first use.
    undefined: Mapping[Table, Span]
    warnings: tuple[Diagnostic, ...]

    @property
    def named_tables(self) -> frozenset[str]:
        """The datasource tables that the text itself reads."""
        return frozenset(t.name for t in self.widths if t.name in schema.TABLES)

    @property
    def reads_cluster(self) -> bool:
        return not self.named_tables.isdisjoint(schema.CLUSTER_TABLES)

    @property
    def datasource_tables(self) -> frozenset[str]:
        """`named_tables`, and those that it takes to carry out the actions."""
        named = self.named_tables
        if self.reads_cluster:
            named |= schema.POD_TABLES
        if self.defined(PROTECT):
            return named | schema.PROTECT_TABLES
        return named | schema.SERVICE_TABLES if self.guards else named

    @property
    def guards(self) -> list[Table]:
        return [table for name in GUARDS for table in self.defined(name)]

    @property
    def is_empty(self) -> bool:
        """Whether its own policies have no statement, as after a failed copy."""
        stated = {table.policy for table in (*self.rules, *self.facts)}
        return stated.isdisjoint(self.policies)

    def defined(self, name: str) -> list[Table]:
        """The table of this name in each policy that defines it."""
        tables = (Table(policy, name) for policy in self.policies)
        return [t for t in tables if t in self.rules or t in self.facts]

    def find(self, query: str) -> list[Table]:
        """Resolve a table's name as a user gives it on the command line."""
        for policy in self.policies:
            for prefix in (policy, as_prefix(policy)):
                table = Table(policy, query.removeprefix(f"{prefix}:"))
                if table.name != query and table in self.widths:
                    return [table]
        if query in schema.TABLES or Table("", query) in self.widths:
            return [Table("", query)]
        query = action if (action := f"execute[{query}]") in ACTIONS else query
        tables = self.defined(query)
        if tables[1:] and not (tables[0].is_action or query in ("error", "warning")):
            choices = " or ".join(map(self.label, tables))
            raise FtcError(f"several policies define '{query}'; ask for {choices}")
        return tables

    def hint_for(self, table: Table) -> str:
        """What to do about one of `undefined`."""
        known = (t.name for t in self.widths if t not in self.undefined)
        return did_you_mean(table.name, known, how_to_define(table, self.widths[table]))

    def label(self, table: Table) -> str:
        if not table.policy or table.is_action or len(self.policies) == 1:
            return table.name
        return f"{as_prefix(table.policy)}:{table.name}"


def how_to_define(table: Table, columns: int) -> str:
    empty = f"{table.name}({', '.join('_' * columns)}) :- false"
    return f"add a fact or a rule for it, or declare it empty with {empty}"


def as_prefix(policy: str) -> str:
    """How rules refer to a policy: ``public-waf`` becomes ``public_waf``."""
    prefix = "".join(c if c.isalnum() or c == "." else "_" for c in policy)
    # No name starts with a digit, and files are often numbered.
    return f"_{prefix}" if prefix[:1].isdigit() else prefix
