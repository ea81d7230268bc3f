"""The state of a session that gives a statement's names and values their meaning."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from flowtap.model.rules import Selector, Source
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.mysql.parameters import Bound
from flowtap.monitor.gate.protocols.requests import (
    Missing,
    Operation,
    Type,
    Value,
    number,
)
from flowtap.monitor.gate.protocols.sql import literals, vocabulary
from flowtap.monitor.gate.protocols.sql.effects import Access, Change, Setting, Slot
from flowtap.monitor.gate.protocols.sql.literals import Quoting, Text
from flowtap.monitor.gate.protocols.sql.plans import Plan

MAX_CONTEXTS = 8
# The character sets in which no character holds the byte of a quote or backslash.
_CODECS = {"utf8": "utf-8", "utf8mb3": "utf-8", "utf8mb4": "utf-8", "binary": "utf-8"}
_CODECS |= {"latin1": "cp1252", "ascii": "ascii"}
_COLLATIONS = {
    **dict.fromkeys((33, 45, 46, 63, 76, 83, 223, 255), "utf-8"),
    **dict.fromkeys((*range(192, 216), *range(224, 248)), "utf-8"),
    **dict.fromkeys((5, 8, 15, 31, 47, 48, 49, 94), "cp1252"),
    **dict.fromkeys((11, 65), "ascii"),
}
# Big5, Shift JIS, GBK, GB18030 and swe7.
UNSAFE_COLLATIONS = (1, 84, 13, 88, 95, 96, 28, 87, 248, 249, 250, 10, 82)
# PyMySQL writes a float with e0. With 15 digits, no two are the same double.
_PLAIN_NUMBER = re.compile(r"(\d+(?:\.\d+)?)|(?=.{3,17}$)(\d+(?:\.\d+)?)e0")


class Context(NamedTuple):
    database: str | None
    codec: str


# Until the server has answered a change, it may have failed, so there are several.
Contexts = frozenset[Context]


def codec_of(collation: int) -> str:
    if collation not in _COLLATIONS:
        raise Unreadable(f"the collation {collation} is not of UTF-8, Latin-1 or ASCII")
    return _COLLATIONS[collation]


def database_name(raw: bytes) -> str | None:
    name = raw.decode(errors="replace")
    # The server trims spaces, and converts the rest from the client's character set.
    if not re.fullmatch(r"[!-~]*", name) or "." in name:
        raise Unreadable(f"{name!r} is not a database that a rule could name")
    return name or None


def merged(*several: Contexts) -> Contexts:
    contexts: Contexts = frozenset().union(*several)
    if len(contexts) > MAX_CONTEXTS:
        raise OverLimit("the database or character set changes too often at once")
    return contexts


class Statement(NamedTuple):
    """A text with what it does, and the contexts in which the server may read it."""

    text: Text
    plan: Plan
    quoting: Quoting
    contexts: Contexts

    def run(
        self, bound: Sequence[Bound] = (), current: Contexts = frozenset()
    ) -> tuple[list[Operation], list[Contexts]]:
        """Its operations, and the contexts before and after each change."""
        operations: list[Operation] = []
        steps = [self.contexts]
        for part, effect in self.plan:
            if isinstance(effect, Change):
                steps.append(frozenset(self._changed(c, effect) for c in steps[-1]))
                continue
            # MySQL reads all of one SET before it changes the character set.
            codecs = {c.codec for step in (*steps, current) for c in step}
            codec = codecs.pop() if len(codecs) == 1 else "ascii"
            if not (codec == "utf-8" or f"{effect.database}{effect.table}".isascii()):
                raise Unreadable("a table's name is not ASCII, nor surely UTF-8")
            for database in {effect.database or c.database for c in steps[-1]}:
                operations.append(TableUse(effect, database, part, self, bound, codec))
        return operations, steps

    def _changed(self, context: Context, change: Change) -> Context:
        to = change.to
        if isinstance(to, int):
            quoted = str(self.text.values[to])
            to = literals.unquoted(quoted, self.quoting).decode("latin-1")
        if change.setting is Setting.DATABASE:
            return context._replace(database=database_name(to.encode()))
        if change.setting in (Setting.SQL_MODE, Setting.MORE_SQL_MODE):
            self._check_mode(to, adds=change.setting is Setting.MORE_SQL_MODE)
            return context
        codec = _CODECS.get(to.lower().partition("_")[0])
        if codec is None:
            raise Unreadable(f"the character set {to!r} is not UTF-8, Latin-1 or ASCII")
        if change.setting is Setting.CHARSET and codec != context.codec:
            codec = "ascii"
        return context._replace(codec=codec)

    def _check_mode(self, modes: str, adds: bool) -> None:
        if adds and modes[:1] != ",":
            raise Unreadable("what is added to sql_mode must start with a comma")
        for mode in filter(None, modes.upper().split(",")):
            if mode not in vocabulary.SQL_MODES:
                raise Unreadable(f"sql_mode {mode[:40]!r} could change how SQL is read")
        if not adds and self.quoting != Quoting():
            raise Unreadable("a new sql_mode would change the server's quoting")


class TableUse(Operation):
    __slots__ = ("_access", "_bound", "_codec", "_statement")

    def __init__(
        self,
        access: Access,
        database: str | None,
        part: int,
        statement: Statement,
        bound: Sequence[Bound],
        codec: str,
    ) -> None:
        target = f"{database}.{access.table}" if database else access.table
        super().__init__(access.verb, target, part)
        self._access = access
        self._statement = statement
        self._bound = bound
        self._codec = codec

    def value(self, selector: Selector, pattern: str) -> Value:
        column = selector.name.lower()
        if selector.source is Source.SET:
            slots = self._access.written.get(column)
            lack = f"it does not set {column} to a plain value"
        else:
            slots = self._access.confined.get(column)
            lack = f"it is not confined to rows with one value of {column}"
        values = {self._value(slot) for slot in slots or ()}
        if len(values) != 1:
            raise Missing(lack)
        return values.pop()

    def _value(self, slot: Slot) -> Value:
        written = self._statement.text.values[slot.place]
        found: Bound
        if isinstance(written, int):
            found = self._bound[written] if written < len(self._bound) else None
        elif written[-1] in "'\"":
            found = literals.unquoted(written, self._statement.quoting)
        else:
            digits = _PLAIN_NUMBER.fullmatch(written)
            found = number(digits[1] or digits[2]) if digits else None
        if isinstance(found, bytes):
            try:
                found = Value(found.decode(self._codec))
            except UnicodeDecodeError:
                found = None
        if found is None or (slot.negated and found.type is not Type.NUMBER):
            raise Missing("its value is not a plain string or number")
        if found.type is Type.NUMBER and slot.compared and not _is_nonzero(found.text):
            raise Missing("it compares with the number 0, which equals nearly any text")
        return Value(f"-{found.text}", found.type) if slot.negated else found


def _is_nonzero(text: str) -> bool:
    return bool(re.fullmatch(r"-?[\d.]+", text) and text.strip("-0."))
