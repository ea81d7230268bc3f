"""Work out how a server will quote once sql_mode is SET."""

import re
from typing import Final, NoReturn

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.effects import Term
from flowtap.monitor.gate.protocols.sql.lexing import words
from flowtap.monitor.gate.protocols.sql.mysql import literals
from flowtap.monitor.gate.protocols.sql.mysql.literals import (
    ANSI_QUOTES,
    NO_BACKSLASH_ESCAPES,
    OWN_MODES,
)
from flowtap.monitor.gate.protocols.sql.tokens import END, VALUE, Tokens

# With these, a statement has the same tables and is confined to the same rows.
HARMLESS: Final = words("""
    ALLOW_INVALID_DATES ERROR_FOR_DIVISION_BY_ZERO HIGH_NOT_PRECEDENCE IGNORE_SPACE
    NO_AUTO_CREATE_USER NO_AUTO_VALUE_ON_ZERO NO_DIR_IN_CREATE NO_ENGINE_SUBSTITUTION
    NO_FIELD_OPTIONS NO_KEY_OPTIONS NO_TABLE_OPTIONS NO_UNSIGNED_SUBTRACTION
    NO_ZERO_DATE NO_ZERO_IN_DATE ONLY_FULL_GROUP_BY PAD_CHAR_TO_FULL_LENGTH
    PIPES_AS_CONCAT REAL_AS_FLOAT SIMULTANEOUS_ASSIGNMENT STRICT_ALL_TABLES
    STRICT_TRANS_TABLES TIME_ROUND_FRACTIONAL TIME_TRUNCATE_FRACTIONAL TRADITIONAL
""")
_QUOTING: Final = {
    "ANSI": ANSI_QUOTES,
    "ANSI_QUOTES": ANSI_QUOTES,
    "NO_BACKSLASH_ESCAPES": NO_BACKSLASH_ESCAPES,
}
_SESSION: Final = words("@@SQL_MODE @@SESSION.SQL_MODE @@LOCAL.SQL_MODE")
_GLOBAL: Final = words("DEFAULT @@GLOBAL.SQL_MODE")
_FUNCTIONS: Final = words("CONCAT CONCAT_WS NULLIF REPLACE")
_MAX_DEPTH: Final = 64
_MAX_LENGTH: Final = 4096
# Stands for the harmless modes that the server has, which are not known.
_OTHERS: Final = "?"
# The same, where they may not all be harmless.
_OWN: Final = "!"
_LIST: Final = re.compile(r"[\w,]*", re.A)


def term(tokens: Tokens) -> Term:
    """Take the value that is assigned."""
    if tokens.is_name(tokens.at) and tokens.key(1) in (",", END):
        word = tokens.word()
        return Term(word) if _LIST.fullmatch(word) and word != "DEFAULT" else _refuse()
    found = _term(tokens, 0)
    return found if tokens.key() in (",", END) else _refuse()


def dialect(to: Term, values: list[bytes], read: int, now: int, default: int) -> int:
    """After the change. ``read`` is the dialect in which ``values`` are written."""
    result = now & literals.MYSQL
    for mode in _text(to, values, read, now, default).upper().split(","):
        if mode in _QUOTING:
            result |= _QUOTING[mode]
        elif mode == _OWN:
            result |= OWN_MODES
        elif mode and mode != _OTHERS and mode not in HARMLESS:
            raise Unreadable(
                f"sql_mode {mode[:40]!r} could change how SQL is read; leave it out"
            )
    return result


def _term(tokens: Tokens, depth: int) -> Term:
    key = tokens.key()
    if key == END or depth > _MAX_DEPTH:
        _refuse()
    tokens.at += 1
    if key == VALUE:
        return Term("", tokens.place(tokens.at - 1))
    if key in _SESSION or key in _GLOBAL:
        return Term(key)
    if key == "(":
        tokens.take("SELECT")
        found = _term(tokens, depth + 1)
    elif key in _FUNCTIONS and tokens.take("("):
        found = Term(key)
        while not found.arguments or tokens.take(","):
            found.arguments.append(_term(tokens, depth + 1))
    else:
        _refuse()
    return found if tokens.take(")") else _refuse()


def _text(to: Term, values: list[bytes], read: int, now: int, default: int) -> str:
    if to.place >= 0:
        raw = literals.string(values[to.place], read)
        if raw is None or not _LIST.fullmatch(text := raw.decode("latin-1")):
            _refuse()
        return text
    if to.word in _SESSION or to.word in _GLOBAL:
        bits = now if to.word in _SESSION else default
        others = _OWN if bits & OWN_MODES else _OTHERS
        return ",".join([others, *[m for m, bit in _QUOTING.items() if bits & bit]])
    if not to.arguments:
        return to.word
    first, *rest = [_text(one, values, read, now, default) for one in to.arguments]
    if (len(first) + 1) * len(rest) + sum(map(len, rest)) > _MAX_LENGTH:
        _refuse()
    if to.word == "CONCAT":
        return first + "".join(rest)
    if to.word == "CONCAT_WS" and first == ",":
        return first.join(rest)
    if to.word == "NULLIF" and rest == [""]:
        return first
    if to.word == "REPLACE" and len(rest) == 2 and _is_exact(first, rest[0], rest[1]):
        return first.replace(rest[0], rest[1])
    return _refuse()


def _is_exact(text: str, old: str, new: str) -> bool:
    """Whether a replacement does the same to the quoting, whatever else is set."""
    if new:
        return old in HARMLESS and new in HARMLESS
    if old in _QUOTING:
        # ANSI implies ANSI_QUOTES, and nothing tells which of them the server has.
        return "ANSI" not in old or "ANSI" not in text
    return old.removeprefix(",") in HARMLESS or old.removesuffix(",") in HARMLESS


def _refuse() -> NoReturn:
    raise Unreadable(
        "sql_mode is SET to a value that the monitor cannot work out; "
        "write the names of the modes as one string"
    )
