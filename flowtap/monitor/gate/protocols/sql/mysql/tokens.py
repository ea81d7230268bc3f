"""Cut a skeleton into MySQL's tokens."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.lexing import LETTER
from flowtap.monitor.gate.protocols.sql.mysql import vocabulary
from flowtap.monitor.gate.protocols.sql.tokens import (
    ARGUMENT,
    CLAUSE,
    CLOSE,
    END,
    NAME,
    OPEN,
    PLAIN,
    SOFT,
    VALUE,
    Tokens,
)

_SIGNS: Final = [
    "<=>",
    "<>",
    "<=",
    ">=",
    "!=",
    "<<",
    ">>",
    "&&",
    "||",
    ":=",
    "->>",
    "->",
    "-",
    "+",
    "*",
    "/",
    "%",
    "=",
    "<",
    ">",
    "!",
    "~",
    "^",
    "&",
    "|",
]
_ROLES: Final = {
    **dict.fromkeys((*vocabulary.OF_EXPRESSIONS, *_SIGNS, VALUE), PLAIN),
    **dict.fromkeys((*vocabulary.OF_ARGUMENTS, ","), ARGUMENT),
    **dict.fromkeys((*vocabulary.OF_CLAUSES, END), CLAUSE),
    **dict.fromkeys(("RETURNING", "WINDOW", "OFFSET"), SOFT),
    "(": OPEN,
    ")": CLOSE,
}
# A name may start with digits, but the server reads 1e1from as a number and FROM.
_PART: Final = (
    rf"(?:(?!\d)|(?=\d++(?![eE]){LETTER}|\d++[eE](?!\d){LETTER})){LETTER}++"
    r'|(?:`[^`]*+`)++|(?:"[^"]*+")++'
)
# What is no token matches outside the group.
_TOKEN: Final = re.compile(
    (
        rf"[ \t\n\r\f\v]*+(?:([(),;{VALUE}]"
        rf"|(?:{_PART})(?:(?!(?<=[`\"])\.\d)\.(?:{_PART}|\*)){{0,3}}"
        rf"|{'|'.join(map(re.escape, _SIGNS))}"
        rf"|(?:@@\w++(?:\.\w++){{0,2}}|@[\w$.]++|(?<!{LETTER}|[`\"])\.\d++)"
        rf"(?!{LETTER}|\.))|.+)"
    ).encode(),
    re.S,
)
_PARTS: Final = re.compile(r'(?:`[^`]*`)+|(?:"[^"]*")+|[^.]+')
# MySQL may take $a$ for a quote. In Latin-1, which a server falls back to when it does
# not know the client's collation, the last byte of some letters is a space.
_DOUBTFUL: Final = re.compile(
    rb"(?<![\w$\x80-\xff])\$[\w\x80-\xff]*+\$|\xa0[$0-9A-Za-z]"
)
_QUOTED: Final = re.compile(rb'`[^`]*+`|"[^"]*+"')


class MysqlTokens(Tokens):
    def __init__(self, skeleton: bytes) -> None:
        found = _TOKEN.findall(skeleton.rstrip(b" \t\n\r\f\v;"))
        super().__init__(found)
        self.roles = [_role(key) for key in self.keys]
        if b"$" in skeleton or not skeleton.isascii():
            self._check_unquoted(_QUOTED.sub(b" ", b"\0".join(found)))

    def _check_unquoted(self, text: bytes) -> None:
        self.needs_utf8 = not text.isascii()
        # The mysql client sends this to learn whether the server has such quotes.
        is_probe = self.count == 2 and self.keys[:2] == ["SELECT", "$$"]
        if _DOUBTFUL.search(text) and not is_probe:
            raise Unreadable(
                "servers could read a name in two ways; put it in backticks"
            )

    def parts(self, at: int) -> list[str]:
        text = self.texts[at]
        if "`" not in text and '"' not in text:
            return text.split(".")
        return [_unquoted(part) for part in _PARTS.findall(text)]

    def column(self, name: str) -> str:
        return name.lower()

    def ends_operand(self, at: int) -> bool:
        key = self.keys[at]
        if self.roles[at] == NAME:
            return key != "ESCAPE"
        return key in (VALUE, ")") or key in vocabulary.CONSTANTS or key.startswith("@")


def _role(key: str) -> int:
    role = _ROLES.get(key)
    if role is not None:
        return role
    if key[0] in "@.":
        return PLAIN
    # The server reads FROM.`t` as a keyword and a table.
    if "." in key and (first := key.partition(".")[0]) in vocabulary.RESERVED:
        raise Unreadable(f"the SQL has a dot after {first}; put the name in backticks")
    return NAME


def _unquoted(part: str) -> str:
    quote = part[0]
    return part[1:-1].replace(quote * 2, quote) if quote in '`"' else part
