"""A policy as it was written, before any name is resolved."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ftc.language.source import Span
from ftc.language.values import Value


class Variable(NamedTuple):
    name: str


Term = Variable | Value
ANYTHING = Variable("_")


class Argument(NamedTuple):
    term: Term
    span: Span
    column: str | int | None = None


class Literal(NamedTuple):
    table: str
    arguments: tuple[Argument, ...]
    span: Span
    negated: bool = False
    modal: str | None = None

    @property
    def name_span(self) -> Span:
        source, start, end = self.span
        return Span(source, start, min(end, start + len(self.table)))


class Statement(NamedTuple):
    heads: tuple[Literal, ...]
    body: tuple[Literal, ...]
    # Of a change event: "insert" or "delete", and the policy that it names.
    change: str | None = None
    target: str | None = None

    @property
    def span(self) -> Span:
        return self.heads[0].span


@dataclass
class Policy:
    name: str
    span: Span
    kind: str = "nonrecursive"
    statements: list[Statement] = field(default_factory=list)
