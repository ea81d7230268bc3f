"""Sort statements: a driver's chatter, those on tables, and those that are denied."""

import itertools
import re
from collections.abc import Iterator, Sequence

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql import tables, vocabulary, words
from flowtap.monitor.gate.protocols.sql.effects import (
    Access,
    Change,
    Effect,
    Setting,
    access,
)
from flowtap.monitor.gate.protocols.sql.literals import NUMBER, STRING
from flowtap.monitor.gate.protocols.sql.words import Kind, Token

# These patterns are over the tokens' keys, each followed by a space.
_NAME = r"(?:[\w$]+|`) "
_TRAIT = (
    r"(?:ISOLATION LEVEL (?:READ (?:UN)?COMMITTED|REPEATABLE READ|SERIALIZABLE)"
    r"|READ (?:ONLY|WRITE)|WITH CONSISTENT SNAPSHOT) "
)
_CHATTER = re.compile(
    r"|BEGIN (?:WORK )?"
    r"|(?:COMMIT|ROLLBACK) (?:WORK )?(?:AND (?:NO )?CHAIN )?(?:(?:NO )?RELEASE )?"
    rf"|(?:START|SET(?: SESSION| LOCAL)?) TRANSACTION (?:{_TRAIT}(?:, )?)*"
    rf"|(?:(?:RELEASE )?SAVEPOINT |ROLLBACK (?:WORK )?TO (?:SAVEPOINT )?){_NAME}"
    rf"|SHOW (?:COUNT \( \* \) )?(?:WARNINGS|ERRORS) "
    rf"(?:LIMIT {NUMBER} (?:, {NUMBER} )?)?"
)
_SHOW = re.compile(
    r"SHOW (?:SESSION |GLOBAL |FULL )?"
    r"(?:VARIABLES |STATUS |COLLATION |CHARACTER SET |CHARSET |ENGINES "
    r"|(?P<schemata>DATABASES |SCHEMAS )"
    rf"|(?P<tables>(?:TABLES|TABLE STATUS) (?:(?:FROM|IN) {_NAME})?)"
    r"|(?P<columns>(?:COLUMNS|FIELDS|INDEX|INDEXES|KEYS) "
    rf"(?:(?:FROM|IN) {_NAME}){{1,2}}|CREATE TABLE {_NAME}))"
    rf"(?:LIKE {STRING} |(?P<where>WHERE .+))?"
)
_DEFINITION = re.compile(
    r"(?:(?P<create>CREATE (?:TEMPORARY )?TABLE (?:IF NOT EXISTS )?)"
    r"|(?P<alter>ALTER TABLE (?:IF EXISTS )?"
    r"|(?:CREATE (?:UNIQUE |FULLTEXT )?|DROP )INDEX (?:IF (?:NOT )?EXISTS )?"
    rf"{_NAME}ON )"
    r"|(?P<drop>DROP (?:TEMPORARY )?TABLE (?:IF EXISTS )?|TRUNCATE (?:TABLE )?))"
)
# With these, a table's definition could reach other tables, files or servers.
_REACHING = re.compile(
    r"\b(SELECT|VALUES|WITH|TABLE|LIKE|UNION|RENAME|EXCHANGE|CONVERT|DIRECTORY"
    r"|CONNECTION|TABLESPACE|NEXTVAL|LASTVAL|SETVAL|VALUE FOR) "
    r"|\b(ENGINE) (?!(?:= )?(?:INNODB|MYISAM|ARIA|MEMORY) )"
)
_CHARSET_VARIABLES = (
    "CHARACTER_SET_CLIENT",
    "CHARACTER_SET_CONNECTION",
    "COLLATION_CONNECTION",
)


def effects(tokens: Sequence[Token], meter: Meter) -> Iterator[Effect]:
    shape = _shape(tokens)
    first = tokens[0].key if tokens else ""
    if first in ("SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE", "WITH", "("):
        yield from tables.accesses(tokens, meter)
    elif _CHATTER.fullmatch(shape):
        return
    elif first == "SET":
        for assignment in words.split_at_commas(tokens[1:]):
            yield from _assignment(assignment, meter)
    elif re.fullmatch(f"USE {_NAME}", shape):
        yield Change(Setting.DATABASE, ".".join(tokens[1].parts))
    elif first == "DO":
        yield from _expression(tokens[1:], meter)
    elif re.fullmatch(rf"CALL {_NAME}(?:\( .*\) )?", shape):
        yield access("call", tokens[1].parts)
        yield from _expression(tokens[3:-1], meter)
    elif re.fullmatch(rf"DESC(?:RIBE)? {_NAME}", shape):
        yield Access("select", "information_schema", "columns")
    elif shown := _SHOW.fullmatch(shape):
        for table in ("schemata", "tables", "columns"):
            if shown[table]:
                yield Access("select", "information_schema", table)
        if shown["where"]:
            where = shape.count(" ", 0, shown.start("where"))
            yield from _expression(tokens[where + 1 :], meter)
    elif defined := _DEFINITION.match(shape):
        yield from _definition(defined.lastgroup or "", tokens[defined[0].count(" ") :])
    else:
        start = " ".join(t.key for t in tokens[:2] if t.key.isidentifier())
        raise Unreadable(f"no rule can allow a statement that starts {start!r}")


def _shape(tokens: Sequence[Token]) -> str:
    return "".join(token.key + " " for token in tokens)


def _expression(tokens: Sequence[Token], meter: Meter) -> Iterator[Access]:
    if len(tokens) > 1:
        yield from tables.accesses([words.keyword("SELECT"), *tokens], meter)


def _assignment(tokens: Sequence[Token], meter: Meter) -> Iterator[Effect]:
    shape = _shape(tokens)
    if re.fullmatch(rf"NAMES \S+ (?:COLLATE (?:{_NAME}|{STRING} ))?", shape):
        yield _change(Setting.NAMES, tokens[1:2])
        return
    if found := re.match(r"CHARACTER SET |CHARSET ", shape):
        yield _change(Setting.CHARSET, tokens[found[0].count(" ") :])
        return
    found = re.match(
        r"(?:@[\w$.]+|(?:SESSION |LOCAL |@@(?:SESSION\.|LOCAL\.)?)?(\w+)) :?= ", shape
    )
    if not found:
        raise Unreadable("only the session's and the user's variables may be SET")
    variable, value = found[1], tokens[found[0].count(" ") :]
    if variable is None or variable in vocabulary.VARIABLES:
        yield from _expression(value, meter)
    elif variable in _CHARSET_VARIABLES:
        yield _change(Setting.CHARSET, value)
    elif variable != "SQL_MODE":
        raise Unreadable(f"the variable {variable.lower()} may not be SET")
    elif re.fullmatch(
        rf"(?:CONCAT \( )+@@(?:SESSION\.)?SQL_MODE (?:, {STRING} \) )+", _shape(value)
    ):
        for token in value:
            if token.key == STRING:
                yield Change(Setting.MORE_SQL_MODE, token.place)
    else:
        yield _change(Setting.SQL_MODE, value)


def _change(setting: Setting, value: Sequence[Token]) -> Change:
    if len(value) == 1 and value[0].key == STRING:
        return Change(setting, value[0].place)
    if len(value) == 1 and value[0].kind is Kind.NAME:
        return Change(setting, ".".join(value[0].parts))
    raise Unreadable("a character set or sql_mode is SET to a computed value")


def _definition(verb: str, tokens: Sequence[Token]) -> Iterator[Access]:
    if verb == "drop":
        for name in words.split_at_commas(tokens):
            if [token.key for token in name[1:]] not in ([], ["CASCADE"], ["RESTRICT"]):
                raise Unreadable("DROP or TRUNCATE has more than the names of tables")
            yield access(verb, name[0].parts if name else ())
        return
    table = access(verb, tokens[0].parts if tokens else ())
    yield table
    if found := _REACHING.search(_shape(tokens[1:])):
        raise Unreadable(f"a table's definition may not have {found[1] or found[2]}")
    for before, token in itertools.pairwise(tokens):
        # A foreign key tells which rows the other table has.
        if before.key == "REFERENCES":
            other = access("select", token.parts)
            yield Access("select", other.database or table.database, other.table)
