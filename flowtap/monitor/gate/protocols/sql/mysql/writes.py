"""Parse INSERT, REPLACE, UPDATE and DELETE."""

from typing import Final

from flowtap.monitor.gate.protocols.sql import confinement
from flowtap.monitor.gate.protocols.sql.confinement import Assignments, Terms
from flowtap.monitor.gate.protocols.sql.effects import NONE, Columns
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.queries import Queries, Table
from flowtap.monitor.gate.protocols.sql.tokens import Tokens

_OPTIONS: Final = words("LOW_PRIORITY HIGH_PRIORITY DELAYED IGNORE")
_ROWS: Final = words("VALUES VALUE")
EQUALS: Final = words("= :=")


def insert(queries: Queries, replaces: bool) -> None:
    tokens, plan = queries.tokens, queries.plan
    while tokens.take_any(_OPTIONS):
        pass
    tokens.take("INTO")
    table = tokens.name()
    if tokens.take("PARTITION"):
        tokens.names()
    has_columns = tokens.key() == "(" and not queries.starts_query()
    columns = tokens.names() if has_columns else []
    row = NONE
    if tokens.take("SET"):
        row = _assignments(queries).written()
    elif tokens.take_any(_ROWS):
        row = queries.rows(columns)
    else:
        queries.query()
    if tokens.take("AS"):
        tokens.word()
        if tokens.key() == "(":
            tokens.names()
    plan.access("insert", table, row, row)
    # The row that is in the way may be anyone's, through another unique key.
    if replaces:
        plan.access("delete", table)
    updates = tokens.take_all("ON", "DUPLICATE", "KEY", "UPDATE")
    if updates:
        _assignments(queries)
        plan.access("update", table)
    if queries.returning() and updates:
        plan.access("select", table)


def update(queries: Queries) -> None:
    tokens, plan = queries.tokens, queries.plan
    while tokens.take_any(_OPTIONS):
        pass
    tables = queries.tables()
    tokens.expect("SET")
    assignments = _assignments(queries)
    terms = queries.where()
    queries.endings()
    returns = queries.returning()
    if len(tables) > 1 or not tables[0].parts:
        _through_join(queries, "update", assignments.tables, tables)
        return
    table, confined = tables[0].parts, _confined(tables[0], terms)
    plan.access("update", table, assignments.kept(confined), assignments.written())
    if returns:
        plan.access("select", table, confined)


def delete(queries: Queries) -> None:
    tokens, plan = queries.tokens, queries.plan
    while tokens.take_any(_OPTIONS) or tokens.take("QUICK"):
        pass
    named: set[str] = set()
    if not tokens.take("FROM"):
        named = _targets(tokens)
        tokens.expect("FROM")
    else:
        start = tokens.at
        named = _targets(tokens)
        if not tokens.take("USING"):
            tokens.at, named = start, set()
    tables = queries.tables()
    terms = queries.where()
    queries.endings()
    returns = queries.returning()
    if named or len(tables) > 1 or not tables[0].parts:
        _through_join(queries, "delete", named, tables)
        return
    table, confined = tables[0].parts, _confined(tables[0], terms)
    plan.access("delete", table, confined)
    if returns:
        plan.access("select", table, confined)


def _confined(table: Table, terms: Terms) -> Columns:
    if not terms:
        return NONE
    return confinement.of_table(terms, table.database(), table.alias, True)


def _assignments(queries: Queries) -> Assignments:
    tokens, found = queries.tokens, Assignments(queries.tokens)
    while True:
        parts = tokens.name()
        if not tokens.take_any(EQUALS):
            tokens.refuse()
        start = tokens.at
        queries.expression()
        found.tables.add(parts[-2].casefold() if len(parts) > 1 else "")
        found.add(parts[-1], confinement.slot(tokens, start, tokens.at, False))
        if not tokens.take(","):
            return found


def _targets(tokens: Tokens) -> set[str]:
    named = set()
    while True:
        is_all = tokens.key().endswith(".*")
        named.add(tokens.name()[-2 if is_all else -1].casefold())
        if not tokens.take(","):
            return named


def _through_join(
    queries: Queries, verb: str, named: set[str], items: list[Table]
) -> None:
    """A write to the ``named`` tables, or to any if that is unsure."""
    tables = [table for table in items if table.parts]
    if not tables:
        queries.tokens.refuse()
    is_sure = bool(named) and named <= {table.alias.casefold() for table in tables}
    for table in tables:
        if not is_sure or table.alias.casefold() in named:
            queries.plan.access(verb, table.parts)
        queries.plan.access("select", table.parts)
