"""Errors and warnings that point at a place in a policy."""

import difflib
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NoReturn

from ftc.errors import FtcError
from ftc.language.source import Span
from ftc.language.values import printable

# Of each severity. Bounds the work that a hostile text can cause.
MOST = 100
_CONTEXT = 80
_LONGEST_MESSAGE = 600

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Diagnostic:
    severity: Severity
    code: str
    message: str
    hint: str
    file: str
    line: int
    column: int
    excerpt: str
    caret: str

    @classmethod
    def at(
        cls, span: Span, severity: Severity, code: str, message: str, hint: str
    ) -> "Diagnostic":
        line, column = span.line_and_column()
        source, start, end = span.in_file()
        before = source.text[start - min(column - 1, _CONTEXT) : start]
        after = source.text[start : start + _CONTEXT].partition("\n")[0]
        caret = " " * _width(before) + "^" * max(1, _width(after[: end - start]))
        return cls(
            severity,
            code,
            printable(message[:_LONGEST_MESSAGE]),
            printable(hint[:_LONGEST_MESSAGE]),
            source.name,
            line,
            column,
            _visible(before + after),
            caret,
        )

    @property
    def advice(self) -> str:
        """The message and the hint, without the place."""
        return self.message + f"; {self.hint}" * bool(self.hint)

    def in_one_line(self, own_file: str | None = None) -> str:
        """For a status or an API's error. The reader's own file goes unnamed."""
        whose = "" if self.file == own_file else f"{self.file}, "
        return f"{whose}line {self.line}, column {self.column}: {self.advice}"

    def __str__(self) -> str:
        margin = " " * len(str(self.line))
        return (
            f"{self.file}:{self.line}:{self.column}: {self.severity}: "
            f"{self.message} [{self.code}]\n"
            f" {self.line} | {self.excerpt}\n"
            f" {margin} | {self.caret}\n"
            f" {margin} = hint: {self.hint}"
        )


class PolicyError(FtcError):
    """A policy was refused. ``diagnostics`` holds its warnings too."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(tuple(diagnostics))
        self.diagnostics = tuple(diagnostics)
        self.errors = tuple(d for d in diagnostics if d.severity == "error")

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class Report:
    """Collects diagnostics, so that one run shows them all."""

    def __init__(self) -> None:
        self.errors: list[Diagnostic] = []
        self.warnings: list[Diagnostic] = []

    @property
    def wants_warnings(self) -> bool:
        return len(self.warnings) < MOST

    def error(self, span: Span, code: str, message: str, hint: str) -> None:
        if len(self.errors) == MOST:
            self.fatal(span, "limit", "too many errors", "fix these, and check again")
        self.errors.append(Diagnostic.at(span, "error", code, message, hint))

    def warning(self, span: Span, code: str, message: str, hint: str) -> None:
        if self.wants_warnings:
            self.warnings.append(Diagnostic.at(span, "warning", code, message, hint))

    def fatal(self, span: Span, code: str, message: str, hint: str) -> NoReturn:
        self.errors.append(Diagnostic.at(span, "error", code, message, hint))
        raise PolicyError(self._in_order())

    def finish(self) -> tuple[Diagnostic, ...]:
        """Return the warnings, or raise if there was an error."""
        if self.errors:
            raise PolicyError(self._in_order())
        return tuple(self._in_order())

    def _in_order(self) -> list[Diagnostic]:
        unique = dict.fromkeys(self.errors + self.warnings)
        return sorted(unique, key=lambda d: (d.file, d.line, d.column))


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    # difflib is slow, and a hostile policy chooses both the name and the others.
    short = (other for other in itertools.islice(known, 60) if len(other) <= 48)
    by_lower = {other.lower(): other for other in short}
    near = difflib.get_close_matches(name[:48].lower(), by_lower, n=1, cutoff=0.75)
    return f"did you mean '{by_lower[near[0]]}'?" if near else otherwise


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def _visible(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in _visible(text)
        if not unicodedata.combining(c)
    )
