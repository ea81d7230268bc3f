"""What a statement does, whatever its values."""

import enum
from typing import Final

from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable

# Unlike pairs of a verb and a table in one text. Each is matched against the rules.
MAX_TARGETS: Final = 1024
INFORMATION_SCHEMA: Final = "information_schema"


class Slot:
    """One of the text's values."""

    def __init__(self, place: int, negated: bool, compared: bool) -> None:
        self.place = place
        self.negated = negated
        # It is compared with a column, and not stored in one.
        self.compared = compared


# By column in lower case. All of a column's slots must hold the same value.
Columns = dict[str, list[Slot]]
NONE: Final[Columns] = {}


class Access:
    def __init__(self, part: int, verb: str, database: str | None, table: str) -> None:
        # The number of its statement.
        self.part = part
        self.verb = verb
        # None for the connection's own, and empty for what is in no database.
        self.database = database
        self.table = table
        self.confined = NONE
        self.written = NONE


class Setting(enum.Enum):
    DATABASE = enum.auto()
    # The client's character set, and the one that its strings are converted to.
    NAMES = enum.auto()
    # Only one of the two.
    CHARSET = enum.auto()
    SQL_MODE = enum.auto()
    # Of one table, or with a variable that of all new ones.
    ENGINE = enum.auto()
    # The number of a connection whose statement is stopped.
    KILL = enum.auto()
    # Any variable of PostgreSQL: by SET, by SET LOCAL, and by the function set_config.
    SESSION = enum.auto()
    LOCAL = enum.auto()
    FUNCTION = enum.auto()
    # The name of a prepared statement that is let go.
    CLOSE = enum.auto()


class Term:
    """A word, a function of other terms, or one of the text's values."""

    def __init__(self, word: str, place: int = -1) -> None:
        self.word = word
        self.place = place
        self.arguments: list[Term] = []


class Change:
    """An effect that depends on the text's values."""

    def __init__(self, part: int, setting: Setting, to: Term, variable: str) -> None:
        self.part = part
        self.setting = setting
        self.to = to
        self.variable = variable


class Plan:
    """The effects of a text's statements, in order."""

    def __init__(self) -> None:
        self.effects: list[Access | Change] = []
        # The number of its last statement.
        self.part = 0
        self.has_changes = False
        self.needs_utf8 = False
        # MySQL's: the text may make up columns that an inner query can name.
        self.is_nested = False
        # About the bytes that it holds.
        self.size = 512
        # For each target, the last statement that has used it without any columns.
        self._targets: dict[tuple[str, str | None, str], int] = {}

    def access(
        self,
        verb: str,
        parts: list[str],
        confined: Columns = NONE,
        written: Columns = NONE,
    ) -> None:
        """``parts``: a table, or a database and a table."""
        table, database = parts[-1], parts[0] if len(parts) > 1 else None
        if len(parts) > 2 or not (_is_nameable(table) and _is_nameable(parts[0])):
            raise Unreadable(
                f"{'.'.join(parts)[:200]!r} is not a name that a rule could have; "
                "rename it without dots"
            )
        self.needs_utf8 |= not (table.isascii() and parts[0].isascii())
        self._add(verb, database, table, confined, written)

    def variable(self, name: str) -> None:
        self._add("set", "", name, NONE, NONE)

    def change(self, setting: Setting, to: Term, variable: str = "") -> None:
        self.effects.append(Change(self.part, setting, to, variable))
        self.has_changes = True
        self.size += 512

    def _add(
        self,
        verb: str,
        database: str | None,
        table: str,
        confined: Columns,
        written: Columns,
    ) -> None:
        target = (verb, database, table)
        last = self._targets.get(target)
        if last is None:
            if len(self._targets) >= MAX_TARGETS:
                raise OverLimit(
                    f"the SQL has over {MAX_TARGETS} different pairs of a verb and a "
                    "table; send its statements one at a time"
                )
            self._targets[target] = -1
            self.size += 256
        access = Access(self.part, verb, database, table)
        if confined or written:
            access.confined, access.written = confined, written
            self.size += 512 + 256 * (len(confined) + len(written))
        elif last == self.part:
            return
        else:
            self._targets[target] = self.part
        self.effects.append(access)
        self.size += 256


def _is_nameable(part: str) -> bool:
    return 0 < len(part) <= 256 and "." not in part
