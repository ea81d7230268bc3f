"""Choose the order of a rule's conditions from the data, not from the text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ftc.engine.relation import Relation, Selection
from ftc.language.program import Atom, Call, Condition, Table, needs, variables
from ftc.language.syntax import Variable


def order(
    conditions: Iterable[Condition],
    bound: Iterable[Variable],
    relations: Mapping[Table, Relation],
) -> list[Condition]:
    """Greedily: tests as soon as they can run, then the join that grows least."""
    # Ties fall to this order, so every spelling of a body gets the same plan.
    waiting = sorted(conditions, key=_spelling)
    known = set(bound)
    chosen = []
    while waiting:
        best = _free_step(waiting, known) or _cheapest_join(waiting, known, relations)
        waiting.remove(best)
        known.update(variables(best.terms))
        chosen.append(best)
    return chosen


def separable(body: Sequence[Condition]) -> Iterator[list[Condition]]:
    """Parts to solve before the rest, so that their tests precede a product."""
    groups: list[tuple[set[Variable], list[Condition]]] = []
    for atom in body:
        if isinstance(atom, Atom) and not atom.negated and variables(atom.terms):
            named = set(variables(atom.terms))
            members: list[Condition] = [atom]
            for group in [group for group in groups if group[0] & named]:
                groups.remove(group)
                named |= group[0]
                members += group[1]
            groups.append((named, members))
    computed = {v for c in body if isinstance(c, Call) for v in variables(c.outputs)}
    for named, members in groups if len(groups) > 1 else ():
        tests = [c for c in body if needs(c) and named.issuperset(variables(c.terms))]
        if tests and named.isdisjoint(computed):
            yield members + tests


def _spelling(condition: Condition) -> tuple[bool, str]:
    name = condition.builtin if isinstance(condition, Call) else condition.table
    return isinstance(condition, Call), repr((name, condition.terms, condition.negated))


def _free_step(waiting: list[Condition], known: set[Variable]) -> Condition | None:
    """A condition that cannot add rows: a test, or else a computation."""
    for condition in waiting:
        if known.issuperset(variables(condition.terms)):
            return condition
    for condition in waiting:
        if isinstance(condition, Call) and known.issuperset(needs(condition)):
            return condition
    return None


def _cheapest_join(
    waiting: list[Condition], known: set[Variable], relations: Mapping[Table, Relation]
) -> Atom:
    atoms = [c for c in waiting if isinstance(c, Atom) and not c.negated]

    def growth(atom: Atom, given: set[Variable]) -> float:
        relation, selection = relations[atom.table], Selection.of(atom.terms)
        size = len(relation.select(selection))
        key = tuple(atom.terms.index(v) for v in variables(atom.terms) if v in given)
        return size / len(relation.keys(selection, key)) if size and key else size

    linked = [atom for atom in atoms if not known.isdisjoint(variables(atom.terms))]
    if len(atoms) == 1 or not linked:
        return min(atoms, key=lambda atom: growth(atom, known))
    best = min(linked, key=lambda atom: growth(atom, known))
    least = growth(best, known)
    # A product with a small table pays when it makes the next join selective,
    # as when two tagged ports are linked only by the project that all share.
    for atom in atoms:
        if least > 1 and atom not in linked and (size := growth(atom, known)) < least:
            then = known.union(variables(atom.terms))
            cost = size * max(1, min(growth(other, then) for other in linked))
            if cost < least:
                best, least = atom, cost
    return best
