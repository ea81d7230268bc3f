"""Policy text, and places in it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from flowtap import encoding
from ftc.errors import FtcError


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str
    # A rule in a YAML file is a text of its own, which begins here in the file.
    within: "Span | None" = None

    @classmethod
    def from_text(cls, name: str, text: str) -> "Source":
        text = text.removeprefix("\ufeff")
        return cls(name, text.replace("\r\n", "\n").replace("\r", "\n"))

    @classmethod
    def from_file(cls, path: str | Path) -> "Source":
        return cls.from_text(str(path), read_text(path))

    @cached_property
    def offsets_in_file(self) -> list[int]:
        """Where each character came from. YAML refolds only the white space."""
        assert self.within
        file, at, end = self.within
        offsets = []
        for character in self.text:
            if not character.isspace():
                found = file.text.find(character, at, min(end, at + 1000))
                at = max(at, found) + 1
            offsets.append(min(max(at - 1, 0), end))
        return [*offsets, min(at, end)]


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def in_file(self) -> "Span":
        if self.source.within is None:
            return self
        offsets = self.source.offsets_in_file
        last = offsets[max(self.start, self.end - 1)]
        return Span(self.source.within.source, offsets[self.start], last + 1)

    def line_and_column(self) -> tuple[int, int]:
        """Both count from 1, and a tab is one column."""
        source, start, _ = self.in_file()
        text = source.text
        return text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)

    def __str__(self) -> str:
        line, column = self.line_and_column()
        return f"{self.source.name}:{line}:{column}"


def read_text(path: str | Path) -> str:
    """Read a file in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return encoding.decode(Path(path).read_bytes())
    except OSError as error:
        raise FtcError(f"cannot read {path}: {error.strerror}") from None
    except encoding.Undecodable as error:
        raise FtcError(f"{path}:{error.line}:{error.column}: {error}") from None
