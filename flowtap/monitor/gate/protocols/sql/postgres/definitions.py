"""Parse PostgreSQL's statements that define tables, as migrations send them."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.postgres import functions
from flowtap.monitor.gate.protocols.sql.postgres.queries import PostgresQueries
from flowtap.monitor.gate.protocols.sql.postgres.tokens import FIELD
from flowtap.monitor.gate.protocols.sql.statements import each, renamed
from flowtap.monitor.gate.protocols.sql.tokens import END, VALUE, Tokens

_OPTIONS: Final = words("GLOBAL LOCAL TEMP TEMPORARY UNLOGGED UNIQUE")
_DEFINED: Final = words("TABLE SEQUENCE TYPE")
_OF_PARTITIONS: Final = words("ATTACH DETACH")
# With these, a definition could share the rows of another table, or run a statement.
_REACHING: Final = words("SELECT TABLE INHERIT INHERITS EXECUTE")


def create(queries: PostgresQueries) -> bool:
    """Like the next three, it gives False for an unknown kind of object."""
    tokens, plan = queries.tokens, queries.plan
    while tokens.take_any(_OPTIONS):
        pass
    kind = tokens.key()
    if kind not in _DEFINED and kind not in ("INDEX", "SCHEMA"):
        return False
    tokens.at += 1
    tokens.take("CONCURRENTLY")
    tokens.take_all("IF", "NOT", "EXISTS")
    if kind == "SCHEMA":
        plan.access("create", [tokens.word(), "*"])
        return True
    if kind == "INDEX":
        if not tokens.take("ON"):
            tokens.word()
            tokens.expect("ON")
        tokens.take("ONLY")
    table = tokens.name()
    plan.access("alter" if kind == "INDEX" else "create", table)
    if kind == "TYPE" and not tokens.take_all("AS", "ENUM"):
        return False
    _body(queries, table, may_select=kind == "TABLE")
    return True


def alter(queries: PostgresQueries) -> bool:
    tokens = queries.tokens
    if not (tokens.take_any(_DEFINED) or tokens.take("INDEX")):
        return False
    tokens.take_all("IF", "EXISTS")
    tokens.take("ONLY")
    if tokens.key() == "ALL":
        return False
    table = tokens.name()
    queries.plan.access("alter", table)
    _body(queries, table, may_select=False)
    return True


def drop(queries: PostgresQueries) -> bool:
    tokens, kind = queries.tokens, queries.tokens.key()
    if kind not in _DEFINED and kind not in ("INDEX", "SCHEMA", "VIEW"):
        return False
    tokens.at += 1
    tokens.take("CONCURRENTLY")
    tokens.take_all("IF", "EXISTS")
    if kind == "SCHEMA":
        queries.plan.access("drop", [tokens.word(), "*"])
        tokens.take("CASCADE")
    else:
        each(tokens, queries.plan, "alter" if kind == "INDEX" else "drop")
    return True


def comment(queries: PostgresQueries) -> bool:
    tokens = queries.tokens
    if tokens.take_all("ON", "TABLE"):
        table = tokens.name()
    elif tokens.take_all("ON", "COLUMN"):
        table = tokens.name()[:-1]
    else:
        return False
    queries.plan.access("alter", table or [""])
    return tokens.take_all("IS", VALUE) or tokens.take_all("IS", "NULL")


def _body(queries: PostgresQueries, table: list[str], may_select: bool) -> None:
    """Search the columns and options for what reaches beyond the table."""
    tokens, plan, depth = queries.tokens, queries.plan, 0
    while tokens.key() != END:
        at = tokens.at
        before, key, follows = tokens.key(-1), tokens.key(), tokens.key(1)
        tokens.at += 1
        if key == "(" or key == ")":
            depth += 1 if key == "(" else -1
        elif key == "AS" and may_select and not depth:
            plan.access("insert", table)
            queries.query()
            if not tokens.take_all("WITH", "DATA"):
                tokens.take_all("WITH", "NO", "DATA")
            return
        elif key == "REFERENCES" or (key == "LIKE" and before in ("(", ",")):
            plan.access("select", tokens.name())
        elif before == "PARTITION" and (
            key == "OF" or tokens.key(-3) in _OF_PARTITIONS
        ):
            tokens.at -= key != "OF"
            renamed(plan, other := tokens.name(), other)
        elif key == "RENAME" and tokens.take("TO"):
            renamed(plan, table, [*table[:-1], tokens.word()])
        elif key == "SET" and follows == "SCHEMA":
            tokens.at += 1
            renamed(plan, table, [tokens.word(), table[-1]])
        elif key in _REACHING or (follows == "(" and _is_setting(tokens, at)):
            raise Unreadable(
                f"a table's definition may not have {key} there; "
                "quote it if it is a name, or give this client a tcp rule"
            )
        elif key == FIELD:
            queries.goes_on(at, depth)
        elif follows == "(" and tokens.is_name(at) and not _is_keyword(key):
            queries.call(at)


def _is_setting(tokens: Tokens, at: int) -> bool:
    """It would run later, when the gate could not follow it."""
    return tokens.is_name(at) and tokens.parts(at)[-1] == "set_config"


def _is_keyword(key: str) -> bool:
    return key.lower() in functions.OF_DEFINITIONS
