"""Sort PostgreSQL's statements: a driver's chatter, those on tables, and the denied."""

from typing import Final

from flowtap.monitor.gate.protocols.sql.effects import Plan, Setting, Term
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.postgres import definitions
from flowtap.monitor.gate.protocols.sql.postgres.queries import CATALOG, PostgresQueries
from flowtap.monitor.gate.protocols.sql.postgres.tokens import PostgresTokens
from flowtap.monitor.gate.protocols.sql.statements import each, unknown
from flowtap.monitor.gate.protocols.sql.tokens import END, VALUE, Tokens

#: The term of a setting that goes back to what it was at the login.
DEFAULT: Final = "DEFAULT"
# The grammar of these has no expression and no table.
_CHATTER: Final = words("""
    ABORT BEGIN CLOSE COMMIT END FETCH MOVE RELEASE ROLLBACK SAVEPOINT SHOW START
    UNLISTEN
""")
_OF_TRANSACTIONS: Final = words("TRANSACTION CHARACTERISTICS CONSTRAINTS")
_ON_ROWS: Final = words("SELECT WITH VALUES ( INSERT UPDATE DELETE")
_OF_CURSORS: Final = words(
    "BINARY INSENSITIVE ASENSITIVE NO SCROLL CURSOR WITH WITHOUT HOLD"
)
_OF_COMMANDS: Final = words("ANALYZE ANALYSE VERBOSE FULL FREEZE TABLE ONLY")
_SPELT: Final = {
    ("TIME", "ZONE"): "timezone",
    ("SESSION", "AUTHORIZATION"): "session_authorization",
    ("NAMES",): "client_encoding",
    ("SCHEMA",): "search_path",
}


def plan(skeleton: bytes) -> Plan:
    tokens, found = PostgresTokens(skeleton), Plan()
    found.needs_utf8 = tokens.needs_utf8
    found.size += 4 * len(skeleton)
    queries = PostgresQueries(tokens, found)
    while tokens.at < tokens.count:
        found.part += bool(tokens.at)
        start = tokens.at
        if tokens.key() in _ON_ROWS:
            queries.on_rows()
        elif tokens.key() != END and not _other(queries):
            raise unknown(tokens, start)
        queries.finish(start)
        tokens.expect(END)
    return found


def _other(queries: PostgresQueries) -> bool:
    tokens, found = queries.tokens, queries.plan
    key = tokens.key()
    tokens.at += 1
    if key in _CHATTER:
        # It would settle the transaction of another session.
        return tokens.key() != "PREPARED" and _skip(tokens)
    if key == "SET":
        return _set(tokens, found)
    if key == "RESET" or key == "DISCARD":
        return _reset(tokens, found, key == "DISCARD")
    if key == "DEALLOCATE":
        tokens.take("PREPARE")
        found.change(Setting.CLOSE, Term("" if tokens.take("ALL") else tokens.word()))
    elif key == "DECLARE":
        tokens.word()
        while tokens.take_any(_OF_CURSORS):
            pass
        tokens.expect("FOR")
        queries.query()
    elif key == "CALL":
        found.access("call", tokens.name())
        queries.expression(only_group=True)
    elif key == "LISTEN" or key == "NOTIFY":
        found.access("call", [CATALOG, f"pg_{key.lower()}"])
        _skip(tokens)
    elif key == "COPY":
        return _copy(queries)
    else:
        return _on_tables(queries, key)
    return True


def _on_tables(queries: PostgresQueries, key: str) -> bool:
    tokens = queries.tokens
    if key == "CREATE":
        return definitions.create(queries)
    if key == "ALTER":
        return definitions.alter(queries)
    if key == "DROP":
        return definitions.drop(queries)
    if key == "COMMENT":
        return definitions.comment(queries)
    if key not in ("EXPLAIN", "TRUNCATE", "LOCK", "ANALYZE", "VACUUM"):
        return False
    if tokens.key() == "(" and not queries.starts_query():
        queries.expression(only_group=True)
    while tokens.take_any(_OF_COMMANDS):
        pass
    if key == "EXPLAIN":
        queries.on_rows()
        return True
    start = tokens.at
    each(tokens, queries.plan, "drop" if key == "TRUNCATE" else "alter")
    if tokens.key() in ("IN", "RESTART", "CONTINUE"):
        _skip(tokens)
    if key == "TRUNCATE" and "CASCADE" in tokens.keys[start : tokens.at]:
        # It empties each table that refers to these, in whichever schema.
        queries.plan.access("drop", ["*", "*"])
    return True


def _skip(tokens: Tokens) -> bool:
    while tokens.key() != END:
        tokens.at += 1
    return True


def _copy(queries: PostgresQueries) -> bool:
    """Only with the client, and not with a file or a program."""
    tokens = queries.tokens
    if tokens.take("("):
        queries.on_rows()
        tokens.expect(")")
    else:
        table = tokens.name()
        if tokens.key() == "(":
            tokens.names()
        queries.plan.access("insert" if tokens.key() == "FROM" else "select", table)
    if not (tokens.take_all("FROM", "STDIN") or tokens.take_all("TO", "STDOUT")):
        return False
    while tokens.key() not in (END, "WHERE"):
        tokens.at += 1
    queries.where()
    return True


def _variable(tokens: Tokens) -> str:
    if tokens.key(1) not in ("=", "TO"):
        for spelling, name in _SPELT.items():
            if tokens.take_all(*spelling):
                return name
    return ".".join(tokens.name()).lower()


def _set(tokens: Tokens, found: Plan) -> bool:
    is_local = False
    if tokens.key(1) not in ("AUTHORIZATION", "=", "TO"):
        is_local = not tokens.take("SESSION") and tokens.take("LOCAL")
    if tokens.key() in _OF_TRANSACTIONS:
        return _skip(tokens)
    variable, to = _variable(tokens), Term("")
    if not tokens.take("="):
        tokens.take("TO")
    if tokens.take(DEFAULT):
        to.word = DEFAULT
    while tokens.key() != END:
        if tokens.key() == VALUE:
            to.arguments.append(Term("", tokens.place(tokens.at)))
        elif tokens.key() != ",":
            to.arguments.append(Term(".".join(tokens.parts(tokens.at))))
        tokens.at += 1
    found.change(Setting.LOCAL if is_local else Setting.SESSION, to, variable)
    return True


def _reset(tokens: Tokens, found: Plan, discards: bool) -> bool:
    if tokens.take("ALL"):
        found.change(Setting.SESSION, Term(DEFAULT), "search_path")
        if discards:
            found.change(Setting.CLOSE, Term(""))
    elif discards:
        tokens.word()
    else:
        found.change(Setting.SESSION, Term(DEFAULT), _variable(tokens))
    return True
