"""What a statement does, whatever its values."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flowtap.monitor.gate.protocols.findings import Unreadable


class Slot(NamedTuple):
    """One of the text's values."""

    place: int
    negated: bool = False
    # It is compared with a column, and not stored in one.
    compared: bool = False


# By column in lower case. All of a column's slots must hold the same value.
Columns = Mapping[str, Sequence[Slot]]


@dataclass(frozen=True, slots=True)
class Access:
    verb: str
    # None for the connection's own.
    database: str | None
    table: str
    confined: Columns = field(default_factory=dict)
    written: Columns = field(default_factory=dict)


class Setting(enum.Enum):
    DATABASE = enum.auto()
    # The client's character set, and the one that its strings are converted to.
    NAMES = enum.auto()
    # Only one of the two.
    CHARSET = enum.auto()
    SQL_MODE = enum.auto()
    MORE_SQL_MODE = enum.auto()


@dataclass(frozen=True, slots=True)
class Change:
    setting: Setting
    # A word, or the place of a string.
    to: str | int


Effect = Access | Change


def access(verb: str, parts: Sequence[str], **columns: Columns) -> Access:
    if not 0 < len(parts) < 3 or any("." in part or not part for part in parts):
        raise Unreadable(f"{'.'.join(parts)!r} is not a name that a rule could have")
    return Access(verb, parts[0] if len(parts) == 2 else None, parts[-1], **columns)
