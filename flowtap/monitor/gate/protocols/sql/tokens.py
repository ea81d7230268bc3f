"""The tokens of a skeleton, and a position among them."""

import itertools
from typing import Final, NoReturn

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.sql.lexing import MARK

# The key of a value, and that of a statement's end.
VALUE: Final = MARK.decode()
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

_LOOKAHEAD: Final = 8


class Tokens:
    """A server's own class cuts them, and gives them their roles."""

    def __init__(self, found: list[bytes]) -> None:
        """An empty last one stands for a rest that is no token."""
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
            raise Unreadable("a name in the SQL is not UTF-8; use UTF-8") from None
        # In capitals, and with its quotes and dots, so no name passes for a keyword.
        self.keys = joined.upper().decode().split("\0")
        self.roles: list[int] = []
        # Whether the client's character set decides where names end.
        self.needs_utf8 = False
        self.at = 0
        self._places: list[int] = []

    def parts(self, at: int) -> list[str]:
        """Those of a name, as the server knows them."""
        raise NotImplementedError

    def column(self, name: str) -> str:
        """The same for all spellings of one column."""
        return name

    def ends_operand(self, at: int) -> bool:
        """Whether what follows this token is surely no operand."""
        raise NotImplementedError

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
