"""The values that tables hold, and how they are ordered and shown."""

import math
from collections.abc import Iterable
from typing import Self

# Python takes quadratic time to convert longer integers to and from text.
INTEGER_DIGITS = 1000


class Real(float):
    """A finite float that no join confuses with the integer of the same size."""

    __slots__ = ()

    def __new__(cls, value: float | str) -> Self:
        self = super().__new__(cls, value)
        if not math.isfinite(self):
            raise ValueError(f"{value} is not a finite number")
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Real) and float(self) == float(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


Value = str | int | Real
Row = tuple[Value, ...]


def in_order(rows: Iterable[Row]) -> list[Row]:
    """Sort rows column by column, numbers before strings."""
    rows = list(rows)
    if all(type(value) is str for row in rows for value in row):
        return sorted(rows)
    return sorted(rows, key=lambda row: [_rank(value) for value in row])


def _rank(value: Value) -> tuple[bool, str | float, bool]:
    if isinstance(value, Real):
        return False, float(value), True
    return isinstance(value, str), value, False


def printable(text: str) -> str:
    """Escape what would move the cursor of a terminal or forge a line of a log."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show(value: Value) -> str:
    if not isinstance(value, str):
        return repr(value)
    quote = "'" if '"' in value and "'" not in value else '"'
    return quote + printable(value) + quote


def show_fact(table: str, row: Row) -> str:
    return show_atom(table, map(show, row))


def show_atom(table: str, arguments: Iterable[str]) -> str:
    inside = ", ".join(arguments)
    inside = f"({inside})" if inside else ""
    if table.endswith("]"):
        return f"{table[:-1]}{inside}]"
    return table + inside
