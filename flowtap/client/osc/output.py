"""Keep text as text, for the terminal, shell or spreadsheet that reads a result."""

import re
from collections.abc import Iterable
from typing import Any

from cliff import columns

from flowtap.model.alert import printable


class Formatted(columns.FormattableColumn[Any]):
    """A value that tables show in words, and the other formats as it is."""

    def __init__(self, value: Any, words: str) -> None:
        super().__init__(value)
        self._words = words

    def human_readable(self) -> str:
        return _lines(self._words.expandtabs(4))


def inert(cells: Iterable[Any], formatter: str) -> list[Any]:
    """JSON and YAML have escapes of their own."""
    if formatter not in _ESCAPES:
        return list(cells)
    return [_cell(cell, formatter) for cell in cells]


def _cell(cell: Any, formatter: str) -> Any:
    if isinstance(cell, Formatted) and formatter != "table":
        cell = cell.machine_readable()
    if isinstance(cell, str | list | dict):
        return _ESCAPES[formatter](str(cell))
    return cell


def _lines(text: str) -> str:
    if "\n" not in text:
        return printable(text)
    return "\n".join(map(printable, re.split("\r?\n", text)))


def _for_shell(text: str) -> str:
    # cliff escapes only the quotes.
    return re.sub(r"[\\$`]", r"\\\g<0>", "\t".join(map(_lines, text.split("\t"))))


def _for_spreadsheet(text: str) -> str:
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + _lines(text)


_ESCAPES = {
    "table": lambda text: _lines(text.expandtabs(4)),
    "shell": _for_shell,
    "csv": _for_spreadsheet,
    "value": printable,
}
