"""Sort statements: a driver's chatter, those on tables, and those that are denied."""

import itertools
import re
from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.effects import (
    INFORMATION_SCHEMA,
    Plan,
    Setting,
    Term,
)
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.mysql import definitions, settings, writes
from flowtap.monitor.gate.protocols.sql.mysql.queries import MysqlQueries
from flowtap.monitor.gate.protocols.sql.mysql.tokens import MysqlTokens
from flowtap.monitor.gate.protocols.sql.queries import Queries
from flowtap.monitor.gate.protocols.sql.statements import each, unknown
from flowtap.monitor.gate.protocols.sql.tokens import END, VALUE, Tokens

# These patterns are over the tokens' keys, each followed by a space.
_NAME: Final = r"(?:[\w$]+|`) "
_TRAIT: Final = (
    r"(?:ISOLATION LEVEL (?:READ (?:UN)?COMMITTED|REPEATABLE READ|SERIALIZABLE)"
    r"|READ (?:ONLY|WRITE)|WITH CONSISTENT SNAPSHOT) "
)
_CHATTER: Final = re.compile(
    r"BEGIN (?:WORK )?|UNLOCK TABLES? "
    r"|(?:COMMIT|ROLLBACK) (?:WORK )?(?:AND (?:NO )?CHAIN )?(?:(?:NO )?RELEASE )?"
    rf"|(?:START|SET(?: SESSION| LOCAL)?) TRANSACTION (?:{_TRAIT}(?:, )?)*"
    rf"|(?:(?:RELEASE )?SAVEPOINT |ROLLBACK (?:WORK )?TO (?:SAVEPOINT )?){_NAME}"
    rf"|SHOW (?:COUNT \( \* \) )?(?:WARNINGS|ERRORS) (?:LIMIT {VALUE} (?:, {VALUE} )?)?"
)
_OF_CHATTER: Final = words("BEGIN UNLOCK COMMIT ROLLBACK START RELEASE SAVEPOINT SHOW")
_IN: Final = rf"(?:(?:FROM|IN) {_NAME})"
# Each group is named for the table of information_schema that tells the same.
_SHOW: Final = re.compile(
    r"SHOW (?:SESSION |LOCAL |GLOBAL |EXTENDED |FULL |STORAGE )*"
    r"(?:VARIABLES |STATUS |COLLATION |CHARACTER SET |CHARSET |ENGINES "
    rf"|(?P<schemata>DATABASES |SCHEMAS |CREATE (?:DATABASE|SCHEMA) {_NAME})"
    rf"|(?P<tables>(?:TABLES|TABLE STATUS) {_IN}?)"
    rf"|(?P<columns>(?:COLUMNS|FIELDS|INDEX|INDEXES|KEYS) {_IN}{{1,2}}"
    rf"|CREATE TABLE {_NAME})"
    rf"|(?P<views>CREATE VIEW {_NAME})|(?P<triggers>TRIGGERS {_IN}?)"
    rf"|(?P<routines>(?:PROCEDURE|FUNCTION) (?:STATUS )"
    rf"|CREATE (?:PROCEDURE|FUNCTION) {_NAME})|(?P<plugins>PLUGINS ))"
    rf"(?:LIKE {VALUE} )?"
)
_LONGEST_SHAPE: Final = 20
_EXPLAIN: Final = words("EXPLAIN DESCRIBE DESC")
_OF_EXPLAIN: Final = words("EXTENDED PARTITIONS ANALYZE")
_ON_ROWS: Final = words("SELECT WITH VALUES ( INSERT REPLACE UPDATE DELETE")
_MAINTAINS: Final = words("ANALYZE OPTIMIZE")
_KILLED: Final = words("QUERY CONNECTION")
_NESTS: Final = {("(", "SELECT"), ("(", "WITH"), ("(", "VALUES"), ("JSON_TABLE", "(")}
_OF_SEQUENCES: Final = {"NEXTVAL": "nextval", "CURRVAL": "lastval"}


def plan(skeleton: bytes, is_mysql: bool, may_be_oracle: bool) -> Plan:
    tokens, found = MysqlTokens(skeleton), Plan()
    found.needs_utf8 = tokens.needs_utf8
    found.size += 4 * len(skeleton)
    found.is_nested = is_mysql and not _NESTS.isdisjoint(
        itertools.pairwise(tokens.keys)
    )
    queries = MysqlQueries(tokens, found, is_mysql)
    while tokens.at < tokens.count:
        if tokens.at:
            found.part += 1
        if tokens.key() == END:
            raise Unreadable("the SQL has an empty statement before another; remove it")
        start = tokens.at
        _statement(queries)
        if may_be_oracle:
            _sequences(tokens, start, found)
        tokens.expect(END)
    return found


def _sequences(tokens: Tokens, start: int, found: Plan) -> None:
    """Under ORACLE, ``s.nextval`` is a call, whatever else is named ``s``."""
    for at in range(start, tokens.at):
        if "." in tokens.keys[at] and tokens.is_name(at) and tokens.keys[at + 1] != "(":
            parts = tokens.parts(at)
            if len(parts) > 1 and (function := _OF_SEQUENCES.get(parts[-1].upper())):
                found.access("call", [*parts[:-2], function])


def _statement(queries: Queries) -> None:
    tokens = queries.tokens
    while tokens.key() == "SET" and tokens.key(1) == "STATEMENT":
        tokens.at += 2
        settings.assignments(queries, for_statement=True)
        tokens.expect("FOR")
    start = tokens.at
    if tokens.key() in _ON_ROWS:
        _on_rows(queries)
    elif not (_is_chatter(tokens) or _other(queries)):
        raise unknown(tokens, start)


def _on_rows(queries: Queries) -> None:
    tokens = queries.tokens
    queries.definitions()
    if tokens.take("UPDATE"):
        writes.update(queries)
    elif tokens.take("DELETE"):
        writes.delete(queries)
    elif queries.scopes or tokens.key() not in ("INSERT", "REPLACE"):
        queries.query()
    else:
        tokens.at += 1
        writes.insert(queries, replaces=tokens.key(-1) == "REPLACE")
    queries.scopes = []


def _is_chatter(tokens: Tokens) -> bool:
    if tokens.key() not in _OF_CHATTER and "TRANSACTION" not in (
        tokens.key(1),
        tokens.key(2),
    ):
        return False
    shape = _shape(tokens)
    if not _CHATTER.fullmatch(shape):
        return False
    tokens.at += shape.count(" ")
    return True


def _shape(tokens: Tokens) -> str:
    """Of the statement's start. A quoted or dotted name is a backtick."""
    shape = ""
    for at in range(tokens.at, tokens.at + _LONGEST_SHAPE):
        key = tokens.keys[at]
        if key == END:
            break
        shape += "` " if tokens.is_name(at) and not key.isidentifier() else key + " "
    return shape


def _other(queries: Queries) -> bool:
    tokens, found = queries.tokens, queries.plan
    key = tokens.key()
    if key == "SHOW":
        return _show(queries)
    tokens.at += 1
    if key == "SET":
        settings.assignments(queries, for_statement=False)
    elif key == "USE":
        found.change(Setting.DATABASE, Term(tokens.word()))
    elif key == "DO":
        queries.expressions()
    elif key == "CALL":
        found.access("call", tokens.name())
        if tokens.key() == "(":
            queries.expression()
    elif key == "KILL":
        tokens.take_any(_KILLED)
        if tokens.key() != VALUE:
            return False
        found.change(Setting.KILL, settings.simple(tokens))
    elif key in _EXPLAIN:
        _explain(queries)
    elif key == "TRUNCATE":
        tokens.take("TABLE")
        each(tokens, found, "drop")
    elif key in _MAINTAINS and tokens.take("TABLE"):
        each(tokens, found, "alter")
    else:
        return _definition(queries, key)
    return True


def _definition(queries: Queries, key: str) -> bool:
    if key == "CREATE":
        return definitions.create(queries)
    if key == "ALTER":
        return definitions.alter(queries)
    if key == "DROP":
        return definitions.drop(queries)
    if key == "RENAME":
        return definitions.rename(queries.tokens, queries.plan)
    return key == "LOCK" and definitions.lock(queries.tokens, queries.plan)


def _explain(queries: Queries) -> None:
    """It tells of the rows, and with ANALYZE runs the statement, so counts as that."""
    tokens = queries.tokens
    if tokens.is_name(tokens.at) and END in (tokens.key(1), tokens.key(2)):
        tokens.at += 1
        if tokens.is_name(tokens.at) or tokens.key() == VALUE:
            tokens.at += 1
        queries.plan.access("select", [INFORMATION_SCHEMA, "columns"])
        return
    tokens.take_any(_OF_EXPLAIN)
    if tokens.take_all("FORMAT", "="):
        settings.simple(tokens)
    _on_rows(queries)


def _show(queries: Queries) -> bool:
    tokens = queries.tokens
    shown = _SHOW.match(_shape(tokens))
    if not shown:
        return False
    tokens.at += shown[0].count(" ")
    if shown.lastgroup:
        queries.plan.access("select", [INFORMATION_SCHEMA, shown.lastgroup])
    if tokens.take("WHERE"):
        queries.expression()
    return True
