"""The tokens of a skeleton, and a position among them."""

import itertools
import re
from typing import Final, NoReturn

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql import literals, vocabulary
from flowtap.monitor.gate.protocols.sql.literals import LETTER

# The key of a value, and that of a statement's end.
VALUE: Final = literals.MARK.decode()
END: Final = ";"

# What a token does to an expression.
NAME: Final = 0
PLAIN: Final = 1
OPEN: Final = 2
CLOSE: Final = 3
# It ends the expression, unless it is between parentheses.
ARGUMENT: Final = 4
# It ends the expression, and cannot be between its parentheses.
CLAUSE: Final = 5
# A name, or in some places a clause.
SOFT: Final = 6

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
_LOOKAHEAD: Final = 8


class Tokens:
    def __init__(self, skeleton: bytes) -> None:
        skeleton = skeleton.rstrip(b" \t\n\r\f\v;")
        found = _TOKEN.findall(skeleton)
        if found and not found[-1]:
            near = b" ".join(found[-4:-1]).decode(errors="replace")[-40:]
            raise Unreadable(
                f"the SQL cannot be read after {near.replace(VALUE, '?')!a}; "
                "quote odd names, and put spaces around numbers and none around dots"
            )
        self.count = len(found)
        joined = b"\0".join(found + [b";"] * _LOOKAHEAD)
        try:
            self.texts = joined.decode().split("\0")
        except UnicodeDecodeError:
            raise Unreadable("a name in the SQL is not UTF-8; use utf8mb4") from None
        # In capitals, and with its quotes and dots, so no name passes for a keyword.
        self.keys = joined.upper().decode().split("\0")
        self.roles = [_role(key) for key in self.keys]
        # Whether the client's character set decides where names end.
        self.needs_utf8 = False
        if b"$" in joined or not joined.isascii():
            self._check_unquoted(_QUOTED.sub(b" ", joined))
        self.at = 0
        self._places: list[int] = []

    def _check_unquoted(self, text: bytes) -> None:
        self.needs_utf8 = not text.isascii()
        # The mysql client sends this to learn whether the server has such quotes.
        is_probe = self.count == 2 and self.keys[:2] == ["SELECT", "$$"]
        if _DOUBTFUL.search(text) and not is_probe:
            raise Unreadable(
                "servers could read a name in two ways; put it in backticks"
            )

    def key(self, ahead: int = 0) -> str:
        return self.keys[self.at + ahead]

    def take(self, key: str) -> bool:
        if self.keys[self.at] != key:
            return False
        self.at += 1
        return True

    def take_any(self, keys: frozenset[str]) -> bool:
        if self.keys[self.at] not in keys:
            return False
        self.at += 1
        return True

    def take_all(self, *keys: str) -> bool:
        for ahead, key in enumerate(keys):
            if self.keys[self.at + ahead] != key:
                return False
        self.at += len(keys)
        return True

    def expect(self, key: str) -> None:
        if not self.take(key):
            self.refuse()

    def is_name(self, at: int) -> bool:
        return self.roles[at] == NAME or self.roles[at] == SOFT

    def ends_operand(self, at: int) -> bool:
        """Whether what follows this token is surely no operand."""
        key = self.keys[at]
        if self.roles[at] == NAME:
            return key != "ESCAPE"
        return key in (VALUE, ")") or key in vocabulary.CONSTANTS or key.startswith("@")

    def name(self) -> list[str]:
        """Take a name, and give its parts."""
        if not self.is_name(self.at):
            self.refuse()
        self.at += 1
        return self.parts(self.at - 1)

    def word(self) -> str:
        """Take a name that has one part."""
        parts = self.name()
        if len(parts) > 1:
            self.at -= 1
            self.refuse()
        return parts[0]

    def names(self) -> list[str]:
        """Take names between parentheses, and give the last part of each."""
        self.expect("(")
        found: list[str] = []
        while not self.take(")"):
            if found:
                self.expect(",")
            found.append(self.name()[-1])
        return found

    def parts(self, at: int) -> list[str]:
        text = self.texts[at]
        if "`" not in text and '"' not in text:
            return text.split(".")
        return [_unquoted(part) for part in _PARTS.findall(text)]

    def place(self, at: int) -> int:
        """Which of the text's values a token is."""
        if not self._places:
            self._places = list(itertools.accumulate(map(VALUE.__eq__, self.keys)))
        return self._places[at] - 1

    def refuse(self) -> NoReturn:
        last = min(self.at + 4, self.count)
        near = " ".join(self.texts[self.at : last]).replace(VALUE, "?")[:60]
        raise Unreadable(
            f"the SQL is not understood at {ascii(near) if near else 'its end'}; "
            "reword it, or give its client a tcp rule"
        )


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
