"""Work out from a policy's text which ports it cannot tell apart.

Datalog treats two values alike if they stand in the same rows, unless it names one,
gives one to a builtin, or tests whether they are the same. So in a policy that does
none of that with ports, a port that looks like another gets the other's rows, and
changes no other row. Such a *replica* can be served without evaluating anything.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ftc.compile.rules import tables
from ftc.engine.evaluation import Facts
from ftc.facts import neutron
from ftc.language import schema
from ftc.language.program import EDGE_BLOCK, TAP, Atom, Call, Program, Rule, Table
from ftc.language.syntax import ANYTHING, Variable
from ftc.language.values import Row, Value

Column = tuple[Table, int]
#: All that a policy sees of a port. Empty if it sees nothing.
Looks = frozenset[tuple[str, tuple[object, ...]]]

# Where the compiler takes a value for a port, and not for a name or a filter.
_FOR_PORTS = {
    TAP: (0, 1),
    EDGE_BLOCK: (0,),
    **dict.fromkeys(tables.COLUMNS, ()),
    tables.SERVICE: (1,),
}


@dataclass(frozen=True)
class _Reading:
    """How a policy reads one table of ports."""

    #: The columns that it reads, each with the constants that it compares it with, or
    #: None if any value may matter.
    columns: Mapping[int, frozenset[Value] | None]
    #: The columns in which every condition demands one of those constants.
    demanded: frozenset[int]

    def of(self, row: Row) -> tuple[object, ...] | None:
        seen: list[object] = []
        for at, constants in self.columns.items():
            if constants is None or row[at] in constants:
                seen.append(row[at])
            elif at in self.demanded:
                return None
            else:
                seen.append(ANYTHING)
        return tuple(seen)


@dataclass(frozen=True)
class Likeness:
    readings: Mapping[str, _Reading]
    #: What the text has where a port may stand.
    constants: frozenset[Value]
    #: The columns of other datasources that may meet a port.
    foreign: tuple[tuple[str, int], ...]

    def named(self, facts: Facts) -> set[Value]:
        """A port with one of these ids is like no other."""
        found = (row[at] for table, at in self.foreign for row in facts[table])
        return {*self.constants, *found}

    def looks(self, own: Facts) -> Looks:
        """``own`` has the rows of one port."""
        return frozenset(
            (table, seen)
            for table, reading in self.readings.items()
            for row in own.get(table, ())
            if (seen := reading.of(row)) is not None
        )


def of(program: Program) -> Likeness | None:
    """None if it may tell any two ports apart, or reads what changes unannounced."""
    if program.datasource_tables - {*neutron.TABLES, *neutron.MONITOR_TABLES}:
        return None
    rules = [rule for group in program.rules.values() for rule in group]
    columns = _port_columns(rules)
    for table, at in columns:
        if table.policy:
            if at not in _FOR_PORTS.get(table.name, (at,)):
                return None
        elif table.name in schema.PORT_TABLES and at:
            return None
    if any(_tells_apart(rule, columns) for rule in rules):
        return None
    atoms = [atom for rule in rules for atom in _atoms(rule)]
    rows = [(table, row) for table, facts in program.facts.items() for row, _ in facts]
    return Likeness(
        dict(_readings(rules)),
        frozenset(
            term
            for table, terms in (*rows, *((a.table, a.terms) for a in atoms))
            for at, term in enumerate(terms)
            if (table, at) in columns and not isinstance(term, Variable)
        ),
        tuple(
            (table.name, at)
            for table, at in columns
            if table.name in schema.TABLES.keys() - schema.PORT_TABLES
        ),
    )


def _atoms(rule: Rule) -> Iterator[Atom]:
    return (each for each in (rule.head, *rule.body) if isinstance(each, Atom))


def _places(rule: Rule) -> dict[Variable, list[Column]]:
    places = defaultdict(list)
    for atom in _atoms(rule):
        for at, term in enumerate(atom.terms):
            if isinstance(term, Variable) and term != ANYTHING:
                places[term].append((atom.table, at))
    return places


def _port_columns(rules: Iterable[Rule]) -> set[Column]:
    """Those that variables join to a port's id, directly or through others."""
    joined = defaultdict(list)
    for rule in rules:
        for first, *others in _places(rule).values():
            for other in others:
                joined[first].append(other)
                joined[other].append(first)
    found = {(Table("", name), 0) for name in schema.PORT_TABLES}
    waiting = list(found)
    while waiting:
        fresh = set(joined[waiting.pop()]) - found
        found |= fresh
        waiting += fresh
    return found


def _tells_apart(rule: Rule, columns: set[Column]) -> bool:
    ports = {v for v, places in _places(rule).items() if places[0] in columns}
    calls = (each for each in rule.body if isinstance(each, Call))
    # A head with one port twice makes a table by which equality can be tested.
    in_head = [term for term in rule.head.terms if term in ports]
    return len(set(in_head)) < len(in_head) or any(
        not ports.isdisjoint(call.terms) for call in calls
    )


def _readings(rules: Iterable[Rule]) -> Iterator[tuple[str, _Reading]]:
    uses: Counter[str] = Counter()
    compared: dict[str, dict[int, list[Value]]] = defaultdict(lambda: defaultdict(list))
    joined: dict[str, set[int]] = defaultdict(set)
    for rule in rules:
        times = Counter(t for each in (rule.head, *rule.body) for t in each.terms)
        for atom in _atoms(rule):
            if (name := atom.table.name) in schema.PORT_TABLES:
                uses[name] += 1
                for at, term in enumerate(atom.terms[1:], 1):
                    if not isinstance(term, Variable):
                        compared[name][at].append(term)
                    elif term != ANYTHING and times[term] > 1:
                        joined[name].add(at)
    for name, count in uses.items():
        constants = compared[name]
        columns = {at: frozenset(values) for at, values in constants.items()}
        demanded = (at for at, values in constants.items() if len(values) == count)
        yield name, _Reading(columns | dict.fromkeys(joined[name]), frozenset(demanded))
