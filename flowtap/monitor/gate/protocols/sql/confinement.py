"""Find the columns in which every row that a statement touches has a given value."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.effects import Columns, Slot

Assignment = tuple[exp.Column, exp.Expression]


def where(
    query: exp.Expression, table: exp.Table, siblings: Sequence[exp.Table]
) -> Columns:
    """From the terms ``column = value`` that AND joins at the top of WHERE."""
    clause = query.args.get("where")
    name = table.alias_or_name
    namesakes = sum(t.alias_or_name.casefold() == name.casefold() for t in siblings)
    if not clause or namesakes > 1:
        return {}
    is_alone = len(siblings) == 1 and not (
        query.args.get("joins") or table.args.get("joins")
    )
    confined: dict[str, list[Slot]] = {}
    for term in _conjuncts(clause.this):
        for column, other in _equalities(term):
            slot = _slot(other, compared=True)
            if (
                slot
                and isinstance(column, exp.Column)
                and (column.table == name or (is_alone and not column.table))
                and column.db in ("", table.db)
            ):
                confined.setdefault(column.name.lower(), []).append(slot)
    return confined


def assignments(tree: exp.Update) -> list[Assignment]:
    found = []
    for node in tree.expressions:
        # sqlglot reads "a = b OR c" as a condition, whose first operand is "a = b".
        first = node
        while not isinstance(first, exp.Column):
            if not isinstance(first, exp.Binary | exp.Predicate | exp.Not):
                raise Unreadable("the UPDATE sets something that is not a column")
            first = first.this
        is_plain = isinstance(node, exp.EQ) and node.this is first
        found.append((first, node.expression if is_plain else node))
    return found


def updated(
    confined: Columns, changes: Sequence[Assignment]
) -> tuple[Columns, Columns]:
    """The columns that stay confined, and those that are given a plain value."""
    written, computed = _written([(column.name, new) for column, new in changes])
    if computed is None:
        return {}, {}
    kept = {
        column: [*slots, *written.get(column, ())]
        for column, slots in confined.items()
        if column not in computed
    }
    return kept, written


def row(tree: exp.Insert) -> Columns:
    """The plain values of an INSERT of one row into named columns."""
    source = tree.expression
    if not (isinstance(tree.this, exp.Schema) and isinstance(source, exp.Values)):
        return {}
    names = [column.name for column in tree.this.expressions]
    rows = source.expressions
    if len(rows) != 1 or len(rows[0].expressions) != len(names):
        return {}
    return _written(list(zip(names, rows[0].expressions, strict=True)))[0]


def _written(
    pairs: Sequence[tuple[str, exp.Expression]],
) -> tuple[Columns, set[str] | None]:
    """Columns with plain values, and those with others: None if that may be any."""
    # _rowid is the primary key, and servers match letters loosely outside ASCII.
    if any(name.lower() == "_rowid" or not name.isascii() for name, _ in pairs):
        return {}, None
    written: dict[str, list[Slot]] = {}
    computed = set()
    for name, node in pairs:
        if slot := _slot(node, compared=False):
            written.setdefault(name.lower(), []).append(slot)
        else:
            computed.add(name.lower())
    return {name: s for name, s in written.items() if name not in computed}, computed


def _conjuncts(condition: exp.Expression) -> Iterator[exp.Expression]:
    pending = [condition]
    while pending:
        node = pending.pop()
        if isinstance(node, exp.And):
            pending += (node.this, node.expression)
        elif isinstance(node, exp.Paren):
            pending.append(node.this)
        else:
            yield node


def _equalities(
    term: exp.Expression,
) -> Iterator[tuple[exp.Expression, exp.Expression]]:
    if isinstance(term, exp.EQ | exp.NullSafeEQ):
        yield term.this, term.expression
        yield term.expression, term.this
    elif isinstance(term, exp.In) and len(term.expressions) == 1:
        yield term.this, term.expressions[0]


def _slot(node: exp.Expression, compared: bool) -> Slot | None:
    negated = isinstance(node, exp.Neg)
    literal = node.this if negated else node
    if isinstance(literal, exp.Literal) and literal.name.isdecimal():
        return Slot(int(literal.name), negated, compared)
    return None
