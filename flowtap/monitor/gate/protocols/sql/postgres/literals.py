"""Split SQL text into a skeleton and its values, as PostgreSQL's lexer would."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.lexing import LETTER, MARK, compiled, repeated

NAME: Final = rf"[A-Za-z_\x80-\xff]{LETTER}*+"
_STAYS: Final = repeated(
    r"[ \t\n\r\f(),;\[\]:+*<>=~!@#%^&|`?]++",
    rf"(?![eE]'|[uU]&\"){NAME}",
    r'"[^"\x00-\x1f]*+"',
    r"/(?!\*)|-(?!-)|\.(?!\d)",
)
_VALUES: Final = (
    # Older servers read 1from as a number and FROM.
    rf"(?:(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?|\$\d++)(?!{LETTER})",
    "'" + repeated("[^']++", "''") + "'",
    # A string goes on after a line break, and the rest has escapes too.
    "[eE]'" + repeated(r"[^'\\]++", r"\\.", "''") + r"'(?!\s*+(?:'|--))",
    r"\$(?P<tag>(?:[A-Za-z_\x80-\xff][\w\x80-\xff]{0,63})?)\$.*?\$(?P=tag)\$",
)
_LEXER: Final = compiled(
    rf"({_STAYS})(?:({'|'.join(_VALUES)})|(/\*.*?\*/|--[^\n\r]*+)|(.+)|\Z)"
)
_ESCAPED: Final = re.compile(rb"\\([\\'])|'(')")


def split(sql: bytes, values: list[bytes]) -> bytes:
    """The skeleton. ``values`` gets the text of each of its marks."""
    parts = _LEXER.split(sql)
    pieces: list[bytes] = []
    for at in range(1, len(parts), 6):
        pieces.append(parts[at])
        if parts[at + 1] is not None:
            values.append(parts[at + 1])
            pieces.append(MARK)
        elif parts[at + 3] is not None:
            comment: bytes = parts[at + 3]
            if comment.startswith(b"/") and b"/*" in comment[2:]:
                raise Unreadable("the SQL has a comment within a comment; take it out")
            pieces.append(b" ")
        elif parts[at + 4] is not None:
            raise Unreadable(
                "the SQL has an unclosed quote or comment, a control character, a name "
                "with U&, a continued E string, or a number before a letter; correct it"
            )
    return b"".join(pieces)


def parameter(value: bytes) -> int:
    """Its number, or 0 if the value is none."""
    is_one = value.startswith(b"$") and len(value) < 8 and value[1:].isdigit()
    return int(value[1:]) if is_one else 0


def string(value: bytes) -> bytes | None:
    """What a value says, if it is a string whose only escapes are of quotes."""
    if value.startswith(b"'"):
        return value[1:-1].replace(b"''", b"'")
    if value.endswith(b"$"):
        size = value.index(b"$", 1) + 1
        return value[size:-size]
    if not value.endswith(b"'") or b"\\" in _ESCAPED.sub(b"", value[2:-1]):
        return None
    return _ESCAPED.sub(rb"\1\2", value[2:-1])
