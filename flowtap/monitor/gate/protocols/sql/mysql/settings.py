"""Parse SET."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.effects import Setting, Term
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.mysql import modes
from flowtap.monitor.gate.protocols.sql.mysql.writes import EQUALS
from flowtap.monitor.gate.protocols.sql.queries import Queries
from flowtap.monitor.gate.protocols.sql.tokens import END, VALUE, Tokens

# Session variables that change neither how SQL is read nor what it may touch.
HARMLESS: Final = words("""
    autocommit character_set_results cte_max_recursion_depth default_week_format
    div_precision_increment group_concat_max_len idle_readonly_transaction_timeout
    idle_transaction_timeout idle_write_transaction_timeout
    information_schema_stats_expiry innodb_lock_wait_timeout innodb_strict_mode
    interactive_timeout lc_messages lc_time_names lock_wait_timeout max_execution_time
    max_join_size max_statement_time net_read_timeout net_write_timeout
    session_track_gtids session_track_schema session_track_state_change
    session_track_system_variables session_track_transaction_info sql_auto_is_null
    sql_big_selects sql_notes sql_quote_show_create sql_safe_updates sql_select_limit
    sql_warnings time_zone transaction_isolation transaction_read_only tx_isolation
    tx_read_only wait_timeout wsrep_sync_wait
""")
_CHARSETS: Final = words(
    "character_set_client character_set_connection collation_connection"
)
_ENGINES: Final = words(
    "default_storage_engine default_tmp_storage_engine storage_engine"
)
_SESSION: Final = words("SESSION LOCAL")
_VARIABLE: Final = re.compile(r"(?:@@(?:session\.|local\.)?)?(`?)(\w+)\1", re.A)


def assignments(queries: Queries, for_statement: bool) -> None:
    """``for_statement``: they are those of SET STATEMENT, and are undone after it."""
    tokens, plan = queries.tokens, queries.plan
    sets_mode = False
    while True:
        if tokens.key().startswith("@") and not tokens.key().startswith("@@"):
            tokens.at += 1
            _value(queries)
        elif not for_statement and tokens.take("NAMES"):
            plan.change(Setting.NAMES, simple(tokens))
            if tokens.take("COLLATE"):
                simple(tokens)
        elif not for_statement and (
            tokens.take("CHARSET") or tokens.take_all("CHARACTER", "SET")
        ):
            plan.change(Setting.CHARSET, simple(tokens))
        else:
            name = _variable(tokens)
            # A second value of sql_mode would be computed before the first is set.
            is_mode = name == "sql_mode"
            if (is_mode and sets_mode) or (
                for_statement and (is_mode or name in _CHARSETS)
            ):
                raise Unreadable(f"{name} must be SET once, by a statement of its own")
            sets_mode |= is_mode
            _assignment(queries, name)
        if not tokens.take(","):
            return


def simple(tokens: Tokens) -> Term:
    """A word or a value."""
    if tokens.take(VALUE):
        return Term("", tokens.place(tokens.at - 1))
    if tokens.take("BINARY") or tokens.take("DEFAULT"):
        return Term(tokens.key(-1))
    return Term(tokens.word())


def _variable(tokens: Tokens) -> str:
    tokens.take_any(_SESSION)
    found = _VARIABLE.fullmatch(tokens.texts[tokens.at].lower())
    if not found or found[2] == "password" or tokens.key(1) not in EQUALS:
        raise Unreadable(
            "only the session's and the user's variables may be SET; "
            "give a client that administers the server a tcp rule"
        )
    tokens.at += 1
    return found[2]


def _assignment(queries: Queries, name: str) -> None:
    tokens, plan = queries.tokens, queries.plan
    is_simple = tokens.key(2) in (",", END) and (
        tokens.key(1) in (VALUE, "BINARY", "DEFAULT") or tokens.is_name(tokens.at + 1)
    )
    if name == "sql_mode":
        tokens.at += 1
        plan.change(Setting.SQL_MODE, modes.term(tokens))
    elif name in _CHARSETS:
        if not is_simple:
            raise Unreadable(f"{name} is SET to a computed value; write its name")
        tokens.at += 1
        plan.change(Setting.CHARSET, simple(tokens))
    elif name in _ENGINES and is_simple:
        tokens.at += 1
        plan.change(Setting.ENGINE, simple(tokens), name)
    else:
        if name not in HARMLESS:
            plan.variable(name)
        _value(queries)


def _value(queries: Queries) -> None:
    if not queries.tokens.take_any(EQUALS):
        queries.tokens.refuse()
    if not queries.tokens.take("ON"):
        queries.expression()
