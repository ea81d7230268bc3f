"""Split SQL text into a skeleton and its values, as MySQL's lexer would."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.lexing import LETTER, MARK, compiled, repeated

PARAMETER: Final = b"?"
# The bits of a dialect. The first two are the parts of sql_mode that change quoting.
NO_BACKSLASH_ESCAPES: Final = 1
ANSI_QUOTES: Final = 2
MYSQL: Final = 4
# The session may have a mode of the server's own that the server does not announce.
# That is ANSI_QUOTES on MySQL, and ORACLE on MariaDB.
OWN_MODES: Final = 8

_ESCAPES: Final = {
    b"0": b"\0",
    b"b": b"\b",
    b"n": b"\n",
    b"r": b"\r",
    b"t": b"\t",
    b"Z": b"\x1a",
    b"%": b"\\%",
    b"_": b"\\_",
}
_NUMBER: Final = (
    r"(?:\d++(?:\.\d*+)?(?:[eE][-+]?\d++)?|0x[0-9a-fA-F]++|0b[01]++)"
    rf"(?!{LETTER}|\.)"
)
_DASHES: Final = r"-(?:[\x00-\x20\x7f]|\Z)"


def _string(quote: str, dialect: int) -> str:
    if dialect & NO_BACKSLASH_ESCAPES:
        return quote + repeated(f"[^{quote}]++", quote * 2) + quote
    return quote + repeated(rf"[^{quote}\\]++", r"\\.", quote * 2) + quote


def _lexer(dialect: int) -> re.Pattern[bytes]:
    """Matches text that stays, and then a value, a comment, or a rest that is wrong."""
    names, strings = ('`"', "'") if dialect & ANSI_QUOTES else ("`", "'\"")
    stays = repeated(
        r"[^-'\"`#/?0-9\x00-\x08]++",
        *[rf"{quote}[^{quote}\x00-\x1f]*+{quote}" for quote in names],
        rf"(?<={LETTER}|[.@])\d++",
        rf"(?!{_NUMBER})\d++",
        r"/(?!\*)",
        rf"-(?!{_DASHES})",
    )
    values = [_NUMBER, *[_string(q, dialect) for q in strings], rf"\?(?!{LETTER})"]
    comment = rf"/\*.*?\*/|(?:#|(?=-{_DASHES})--)[^\n]*+"
    return compiled(rf"({stays})(?:({'|'.join(values)})|({comment})|(.+)|\Z)")


_LEXERS: Final = [_lexer(dialect) for dialect in range(MYSQL)]
_ALSO_A_NAME: Final = compiled('"' + repeated(r'[^"\\]++', r'\\[^"]', '""') + '"')
# Read with ANSI_QUOTES, it comes to a stray backslash or an unclosed quote.
_NO_SQL_WITH_NAMES: Final = compiled(
    repeated(r"[^-\\\"'`;#/]++", '"[^"]*+"', "-(?!-)", r"/(?!\*)")
    + r'(?:\\[^N]|"[^"]*+\Z)'
)
_OF_SEQUENCE: Final = re.compile(rb"(?i)nextval|currval").search
_PLAIN_HINT: Final = compiled(repeated(r"[^'\"`]++", r"`[\w$]++`"))


def split(sql: bytes, dialect: int, values: list[bytes]) -> bytes:
    """The skeleton. ``values`` gets the text of each of its marks."""
    lexer = _LEXERS[dialect % MYSQL]
    parts = lexer.split(sql)
    pieces: list[bytes] = []
    has_double_quotes = False
    for at in range(1, len(parts), 5):
        pieces.append(parts[at])
        if parts[at + 1] is not None:
            value: bytes = parts[at + 1]
            has_double_quotes = has_double_quotes or value[0] == 0x22
            values.append(value)
            pieces.append(MARK)
        elif parts[at + 2] is not None:
            _check_comment(parts[at + 2])
            pieces.append(b" ")
        elif parts[at + 3] is not None:
            raise Unreadable(
                "the SQL has an unclosed quote or comment, a control character, or a ? "
                "before a letter; correct the statement"
            )
    skeleton = b"".join(pieces)
    if has_double_quotes and may_quote_names(dialect):
        _check_calls(skeleton, values)
        if not dialect & NO_BACKSLASH_ESCAPES and b'\\"' in sql:
            _check_escaped_quotes(sql, lexer)
    return skeleton


def may_quote_names(dialect: int) -> bool:
    """Whether what is read as a string between double quotes may be a name."""
    return dialect & (MYSQL | OWN_MODES | ANSI_QUOTES) == MYSQL | OWN_MODES


def sensitivity(sql: bytes) -> int:
    """The bits of a dialect that could change how the text is read."""
    escapes = NO_BACKSLASH_ESCAPES if b"\\" in sql else 0
    quotes = ANSI_QUOTES | OWN_MODES if b'"' in sql else 0
    return escapes | quotes | (OWN_MODES if _OF_SEQUENCE(sql) else 0)


def string(value: bytes, dialect: int) -> bytes | None:
    """What a value says, if it is a string."""
    quote, body = value[:1], value[1:-1]
    if quote not in (b"'", b'"'):
        return None
    if dialect & NO_BACKSLASH_ESCAPES or b"\\" not in body:
        return body.replace(quote * 2, quote)
    return re.sub(rb"\\(.)|%b(%b)" % (quote, quote), _unescaped, body, flags=re.S)


def _unescaped(match: re.Match[bytes]) -> bytes:
    return match[2] or _ESCAPES.get(match[1], match[1])


def _check_comment(text: bytes) -> None:
    if text.startswith((b"/*!", b"/*M!")):
        raise Unreadable(
            "the SQL has an executable comment, which only some servers run; "
            "send its content as plain SQL"
        )
    if b"\0" in text or (text.startswith(b"/") and b"/*" in text[2:]):
        raise Unreadable(
            "the SQL has a comment whose end servers disagree on; "
            "take the /* or NUL out of it"
        )
    if text.startswith(b"/*+") and (
        b"set_var" in text.lower() or not _PLAIN_HINT.fullmatch(text)
    ):
        raise Unreadable(
            "the SQL has an optimizer hint with strings or SET_VAR; drop it"
        )


def _check_calls(skeleton: bytes, values: list[bytes]) -> None:
    for value, after in zip(values, skeleton.split(MARK)[1:], strict=True):
        if value.startswith(b'"') and after.lstrip().startswith((b"(", b".")):
            raise Unreadable(
                "the SQL has double quotes where MySQL could read a function's name; "
                "put a name between backticks, and a string between single quotes"
            )


def _check_escaped_quotes(sql: bytes, lexer: re.Pattern[bytes]) -> None:
    """MySQL does not announce ANSI_QUOTES, under which an escaped quote ends a name."""
    for match in lexer.finditer(sql):
        value = match[2] or b""
        if value.startswith(b'"') and not _ALSO_A_NAME.fullmatch(value):
            if not _NO_SQL_WITH_NAMES.match(sql, match.start(2)):
                raise Unreadable(
                    'the SQL has \\" between double quotes, which MySQL could read in '
                    "two ways; put the string between single quotes"
                )
            return
