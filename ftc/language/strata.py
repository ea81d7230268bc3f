"""Order tables so that each is complete before another negates it."""

from collections.abc import Iterator, Mapping

from ftc.language.diagnostics import Report
from ftc.language.program import Atom, Rule, Table


def stratify(
    rules: Mapping[Table, list[Rule]], report: Report
) -> tuple[tuple[Table, ...], ...]:
    reads = {
        table: [c for rule in group for c in rule.body if isinstance(c, Atom)]
        for table, group in rules.items()
    }
    graph = {
        table: [atom.table for atom in atoms if atom.table in rules]
        for table, atoms in reads.items()
    }
    strata = tuple(_components(graph))
    for stratum in strata:
        members = set(stratum)
        for table in stratum:
            for atom in reads[table]:
                if atom.negated and atom.table in members:
                    report.error(
                        atom.span,
                        "recursion",
                        f"recursion through negation: '{table.name}' needs 'not "
                        f"{atom.table.name}', which depends on '{table.name}'",
                        "negate only tables that do not depend on this rule's head",
                    )
    return strata


def _components(graph: Mapping[Table, list[Table]]) -> Iterator[tuple[Table, ...]]:
    """Tarjan's algorithm, on a stack of its own since chains of rules can be long."""
    lowest: dict[Table, int] = {}
    finished: set[Table] = set()
    pending: list[Table] = []
    path: list[tuple[Table, int, Iterator[Table]]] = []

    def enter(table: Table) -> None:
        lowest[table] = len(pending)
        path.append((table, len(pending), iter(graph[table])))
        pending.append(table)

    for root in graph:
        if root not in lowest:
            enter(root)
        while path:
            table, position, successors = path[-1]
            successor = next(successors, None)
            if successor is None:
                path.pop()
                if lowest[table] == position:
                    yield tuple(pending[position:])
                    finished.update(pending[position:])
                    del pending[position:]
                else:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[table])
            elif successor not in lowest:
                enter(successor)
            elif successor not in finished:
                lowest[table] = min(lowest[table], lowest[successor])
