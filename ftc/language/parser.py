"""Parse Datalog text into statements, going on after each syntax error."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import lark
from lark import Token

from ftc.language import mistakes
from ftc.language.diagnostics import Report
from ftc.language.source import Source, Span
from ftc.language.syntax import Argument, Literal, Statement, Term, Variable
from ftc.language.values import INTEGER_DIGITS, Real, show

# With these, checking any text takes a time that an API server can afford.
TOKENS = 250_000
STATEMENTS = 50_000

_STARTS = {"NAME", "EXECUTE", "CHANGE"}
_CONTINUES = {"COMMA", "_IF", "COLON", "EQUAL", "LSQB", "NOT", "BANG"}


class _Atom(NamedTuple):
    table: list[Token]
    arguments: list[Token | tuple[Token, Token]]
    last: Token
    negated: bool = False
    modal: str | None = None


class _Statement(NamedTuple):
    heads: list[_Atom]
    body: list[_Atom]
    change: str | None = None
    target: Token | None = None


class _Shapes(lark.Transformer[Token, Any]):
    """Groups tokens as the parser reduces. Stateless, so threads can share it."""

    def policy(self, parts: list[Any]) -> Any:
        if not parts:
            return []
        parts[0].append(parts[1])
        return parts[0]

    def statement(self, parts: list[Any]) -> _Statement:
        return _Statement(parts[0], parts[1] if parts[1:] else [])

    def event(self, parts: list[Any]) -> _Statement:
        return _Statement(parts[1], parts[2], str(parts[0]), *parts[3:])

    def target(self, parts: list[Token]) -> Token:
        return parts[0]

    def negation(self, parts: list[Any]) -> Any:
        return parts[1]._replace(negated=True)

    def modal(self, parts: list[Any]) -> Any:
        return parts[1]._replace(modal=str(parts[0]))

    def atom(self, parts: list[Any]) -> _Atom:
        return _Atom(parts[0], parts[1:-1], parts[-1] if parts[1:] else parts[0][-1])

    literals = table = list
    named = tuple


@functools.cache
def _grammar() -> lark.Lark:
    return lark.Lark.open(
        "grammar.lark",
        rel_to=__file__,
        parser="lalr",
        lexer="basic",
        start=["policy", "mistake"],
        transformer=_Shapes(),
    )


class Parser:
    """Parses the texts of one file, which share its limits."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._tokens = 0
        self._statements = 0

    def parse(self, source: Source) -> list[Statement]:
        statements = []
        for shape in self._shapes(source):
            statements.append(_Builder(source, self._report).statement(shape))
            self._statements += 1
            if self._statements > STATEMENTS:
                self._too_long(statements[-1].span, f"{STATEMENTS:,} statements")
        return statements

    def _shapes(self, source: Source) -> Iterator[_Statement]:
        tokens = self._lex(source)
        at = 0
        while at < len(tokens) - 1:
            parser = _grammar().parse_interactive("", start="policy")
            try:
                for index in range(at, len(tokens)):
                    finished = parser.feed_token(tokens[index])
            except lark.UnexpectedToken as error:
                stack = parser.parser_state.value_stack
                yield from stack[0] if stack else ()
                mistakes.explain(source, tokens, index, error.expected, self._report)
                at = _next_statement(tokens, max(index, at + 1))
            else:
                yield from finished
                return

    def _lex(self, source: Source) -> list[Token]:
        # Lark.lex would build its lexer anew for each rule of a YAML file.
        parser: Any = _grammar().parse_interactive(source.text, start="policy")
        stream = parser.lexer_thread.lex(None)
        tokens = list(itertools.islice(stream, TOKENS - self._tokens + 1))
        self._tokens += len(tokens)
        if self._tokens > TOKENS:
            self._too_long(mistakes.span_of(source, tokens[-1]), f"{TOKENS:,} tokens")
        end = tokens[-1].end_pos if tokens else 0
        return [*tokens, Token("$END", "", end, end_pos=end)]

    def _too_long(self, span: Span, limit: str) -> None:
        self._report.fatal(
            span,
            "limit",
            f"the file has more than {limit}",
            "select ports by tag, network or security group instead of listing them",
        )


def _next_statement(tokens: list[Token], start: int) -> int:
    """Guess where the statement after a broken one begins."""
    for index in range(start, len(tokens) - 1):
        before, token = tokens[index - 1], tokens[index]
        if token.type not in _STARTS:
            continue
        new_line = token.line != before.end_line
        opens = tokens[index + 1].type in ("_OPEN", "LSQB", "_IF")
        if opens and before.type == "_TERMINATOR":
            return index
        continued = before.type in _CONTINUES
        if opens and new_line and not continued:
            return index
    return len(tokens)


class _Builder:
    """Turns the tokens of one statement into values and spans."""

    def __init__(self, source: Source, report: Report) -> None:
        self._source = source
        self._report = report

    def statement(self, shape: _Statement) -> Statement:
        return Statement(
            tuple(map(self._literal, shape.heads)),
            tuple(map(self._literal, shape.body)),
            shape.change,
            self._string(shape.target) if shape.target else None,
        )

    def _literal(self, atom: _Atom) -> Literal:
        names = [str(token) for token in atom.table]
        sign = names.pop() if atom.table[-1].type == "SIGN" else ""
        span = mistakes.span_of(self._source, atom.table[0], atom.last)
        literal = Literal(
            ":".join(names) + sign,
            tuple(map(self._argument, atom.arguments)),
            span,
            atom.negated,
            atom.modal,
        )
        if sign and self._source.text[span.end : span.end + 1].isalnum():
            self._report.warning(
                span,
                "quirk",
                f"'{sign}' ends the table's name, so another statement starts after it",
                "write '_' inside a name",
            )
        if names[0].startswith("."):
            self._report.warning(
                literal.name_span,
                "quirk",
                f"the dot is part of the name '{names[0]}'",
                "put a space after a dot that ends a statement",
            )
        elif names[-1].endswith(".") and not atom.arguments:
            self._report.warning(
                literal.name_span,
                "quirk",
                f"the dot is part of the name '{names[-1]}'",
                "end this statement with ';' or with nothing",
            )
        return literal

    def _argument(self, shape: Token | tuple[Token, Token]) -> Argument:
        if isinstance(shape, Token):
            return Argument(self._term(shape), mistakes.span_of(self._source, shape))
        label, term = shape
        column = str(label) if label.type == "NAME" else self._integer(label)
        span = mistakes.span_of(self._source, label, term)
        return Argument(self._term(term), span, column)

    def _term(self, token: Token) -> Term:
        if token.type == "NAME":
            return Variable(str(token))
        if token.type == "STRING":
            return self._string(token)
        if token.type == "INTEGER":
            return self._integer(token)
        try:
            return Real(token)
        except ValueError:
            return self._too_large(token, "a float goes up to 1.7e308")

    def _integer(self, token: Token) -> int:
        if len(token) > INTEGER_DIGITS:
            return self._too_large(token, f"use at most {INTEGER_DIGITS:,} digits")
        return int(token)

    def _too_large(self, token: Token, hint: str) -> int:
        span = mistakes.span_of(self._source, token)
        self._report.error(span, "limit", "the number is too large", hint)
        return 0

    def _string(self, token: Token) -> str:
        value = str(token)[1:-1]
        mistakes.check_string(
            mistakes.span_of(self._source, token), show(value[:60]), self._report
        )
        return value
