"""Parse the statements that define tables, as migrations send them."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.effects import Plan, Setting
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.mysql import functions, settings
from flowtap.monitor.gate.protocols.sql.mysql.vocabulary import RESERVED
from flowtap.monitor.gate.protocols.sql.queries import Queries
from flowtap.monitor.gate.protocols.sql.statements import each, renamed
from flowtap.monitor.gate.protocols.sql.tokens import END, VALUE, Tokens

_TABLES: Final = words("TABLE TABLES")
_DATABASE: Final = words("DATABASE SCHEMA")
_DEFINED: Final = words("TABLE SEQUENCE")
_DROPPED: Final = words("TABLE TABLES SEQUENCE VIEW")
_OPTIONS: Final = words("TEMPORARY UNIQUE FULLTEXT SPATIAL ONLINE IGNORE")
_LOCKS: Final = words("READ LOCAL WRITE LOW_PRIORITY")
# With these, a table's definition could reach other tables, files or servers.
_REACHING: Final = words("SELECT TABLE UNION TABLESPACE LOAD_FILE")
_REACHING_OPTIONS: Final = words("CONNECTION DIRECTORY")
# What follows a column that is named "engine". No engine has such a name.
_AFTER_COLUMN: Final = RESERVED | words(
    "BIT BOOL BOOLEAN DATE DATETIME ENUM JSON TEXT TIMESTAMP TO , ) ( ;"
)


def create(queries: Queries) -> bool:
    """Like the next two, it gives False for a kind of object that it does not know."""
    tokens, plan = queries.tokens, queries.plan
    replaces = tokens.take_all("OR", "REPLACE")
    while tokens.take_any(_OPTIONS):
        pass
    if tokens.take("INDEX"):
        _index(queries)
        return True
    is_database = tokens.take_any(_DATABASE)
    if not (is_database or tokens.take_any(_DEFINED)):
        return False
    tokens.take_all("IF", "NOT", "EXISTS")
    table = [tokens.word(), "*"] if is_database else tokens.name()
    plan.access("create", table)
    if replaces:
        plan.access("drop", table)
    if tokens.take("LIKE"):
        plan.access("select", tokens.name())
    elif tokens.take_all("(", "LIKE"):
        plan.access("select", tokens.name())
        tokens.expect(")")
    else:
        _body(queries, table, may_select=True)
    return True


def alter(queries: Queries) -> bool:
    tokens = queries.tokens
    while tokens.take_any(_OPTIONS):
        pass
    if not tokens.take_any(_DEFINED):
        return False
    tokens.take_all("IF", "EXISTS")
    _altered(queries)
    return True


def drop(queries: Queries) -> bool:
    tokens, plan = queries.tokens, queries.plan
    tokens.take("TEMPORARY")
    if tokens.take("INDEX"):
        _index(queries)
    elif tokens.take_any(_DATABASE):
        tokens.take_all("IF", "EXISTS")
        plan.access("drop", [tokens.word(), "*"])
    elif tokens.take_any(_DROPPED):
        tokens.take_all("IF", "EXISTS")
        each(tokens, plan, "drop")
    else:
        return False
    return True


def rename(tokens: Tokens, plan: Plan) -> bool:
    if not tokens.take_any(_TABLES):
        return False
    tokens.take_all("IF", "EXISTS")
    while True:
        old = tokens.name()
        tokens.expect("TO")
        renamed(plan, old, tokens.name())
        if not tokens.take(","):
            return True


def lock(tokens: Tokens, plan: Plan) -> bool:
    """It shuts others out of the tables, as ALTER does."""
    if not tokens.take_any(_TABLES):
        return False
    while True:
        plan.access("alter", tokens.name())
        if tokens.take("AS") or tokens.key() not in _LOCKS:
            tokens.word()
        while tokens.take_any(_LOCKS):
            pass
        if not tokens.take(","):
            return True


def _index(queries: Queries) -> None:
    tokens = queries.tokens
    if tokens.take("IF"):
        tokens.take("NOT")
        tokens.expect("EXISTS")
    tokens.word()
    if tokens.take("USING"):
        tokens.word()
    tokens.expect("ON")
    _altered(queries)


def _altered(queries: Queries) -> None:
    table = queries.tokens.name()
    queries.plan.access("alter", table)
    _body(queries, table, may_select=False)


def _body(queries: Queries, table: list[str], may_select: bool) -> None:
    """Search the columns and options for what reaches beyond the table."""
    tokens, plan, depth = queries.tokens, queries.plan, 0
    while tokens.key() != END:
        if may_select and not depth and (tokens.take("AS") or _selects(queries)):
            plan.access("insert", table)
            queries.query()
            return
        before, key, follows = tokens.key(-1), tokens.key(), tokens.key(1)
        tokens.at += 1
        if key == "(":
            depth += 1
        elif key == ")":
            depth -= 1
        elif key == "REFERENCES":
            # A foreign key tells which rows the other table has.
            other = tokens.name()
            plan.access("select", other if len(other) > 1 else table[:-1] + other)
        elif key == "RENAME" and follows not in ("COLUMN", "INDEX", "KEY"):
            if follows in ("TO", "AS", "="):
                tokens.at += 1
            renamed(plan, table, tokens.name())
        elif key == "ENGINE" and follows not in _AFTER_COLUMN:
            if before not in ("CHANGE", "COLUMN", "("):
                tokens.take("=")
                plan.change(Setting.ENGINE, settings.simple(tokens))
        elif _reaches(before, key, follows, depth):
            raise Unreadable(
                f"a table's definition may not have {key} there; "
                "quote it if it is a name, or give this client a tcp rule"
            )


def _selects(queries: Queries) -> bool:
    tokens = queries.tokens
    if tokens.key() == "WITH" and (
        tokens.key(1) == VALUE or tokens.key(2) == "VERSIONING"
    ):
        return False
    return queries.starts_query()


def _reaches(before: str, key: str, follows: str, depth: int) -> bool:
    if key == "VALUES":
        return follows not in ("LESS", "IN")
    if key == "LIKE":
        return not depth or before == "("
    if key == "FOR":
        return before == "VALUE"
    if key in _REACHING_OPTIONS:
        return follows in ("=", VALUE)
    if key in functions.OF_SEQUENCES:
        return follows == "("
    return key in _REACHING or (follows == "(" and key.strip('`"') == "LOAD_FILE")
