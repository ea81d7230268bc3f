"""Read a filter's text into terms that remember where they stood."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from flowtap.model.filter import fields, habits
from flowtap.model.filter.fields import ALIASES, FIELDS, SHORTHANDS, Alias
from flowtap.model.filter.notation import Notation, suggest
from flowtap.model.filter.values import Values

# A brace that is never closed runs to the next semicolon.
_TERM = re.compile(r"(?:\{[^;}]*\}?|[^;,\n{])+")
_FOREIGN = re.compile(r"[^A-Za-z0-9_ \t\n;,={}.:/|+-]")
_SPACED_OPERATOR = re.compile(r" ?([/|+-]) ?")
_ADDRESS = re.compile(r"[0-9a-f]*:[0-9a-f:./]*")
_REGISTER = re.compile(r"(?:nxm_nx_)?x{0,2}reg[0-9]*")


class FlowError(ValueError):
    """A filter that is refused.

    ``term`` is the text at fault, and ``line`` and ``column`` count from 1. A fault
    of the whole filter has an empty ``term`` and is placed at its start.
    """

    def __init__(
        self, reason: str, term: str = "", line: int = 1, column: int = 1
    ) -> None:
        super().__init__(reason, term, line, column)
        self.reason = reason
        self.term = term
        self.line = line
        self.column = column

    def __str__(self) -> str:
        if not self.term:
            return self.reason
        line = f"line {self.line}, " if self.line > 1 else ""
        return f"{quote(self.term)} at {line}column {self.column}: {self.reason}"


def quote(term: str) -> str:
    """Short, and safe for a terminal, a log or a database whatever it holds."""
    return ascii(term if len(term) <= 60 else term[:57] + "...")


@dataclass(frozen=True)
class Term:
    text: str
    line: int
    column: int

    def error(self, reason: str) -> FlowError:
        return FlowError(reason, self.text, self.line, self.column)


@dataclass(frozen=True)
class Condition:
    """One thing that a term asks of a field."""

    field: str
    values: Values
    term: Term
    implied: bool = False


def read(text: str) -> list[Condition]:
    conditions = _read(text, rarp=False)
    # arp_op and its like mean ARP, unless the filter says RARP.
    if any(c.field == "dl_type" and fields.RARP in c.values for c in conditions):
        return _read(text, rarp=True)
    return conditions


def _read(text: str, rarp: bool) -> list[Condition]:
    conditions = []
    for term in _terms(text):
        try:
            conditions += _conditions(term, rarp)
        except ValueError as error:
            raise term.error(str(error)) from None
    return conditions


def _terms(text: str) -> Iterator[Term]:
    for found in _TERM.finditer(text):
        if words := found[0].strip(" \t\n"):
            start = found.start() + found[0].index(words)
            line_start = text.rfind("\n", 0, start) + 1
            yield Term(words, text.count("\n", 0, start) + 1, start - line_start + 1)


def _conditions(term: Term, rarp: bool) -> list[Condition]:
    _refuse_switch_state(term.text)
    if foreign := _FOREIGN.search(term.text):
        raise ValueError(_describe(foreign[0]))
    name, equals, value = (part.strip() for part in term.text.lower().partition("="))
    if name in SHORTHANDS and not equals:
        return _shorthand(name, term)
    if name not in FIELDS and name not in ALIASES:
        raise ValueError(_unknown(name))
    if not value:
        raise ValueError(f"a value is missing; write {name} = VALUE")

    alias = ALIASES.get(name, Alias(name))
    values = _values(value, alias.notation or FIELDS[alias.field].notation)
    conditions = [Condition(alias.field, values, term)]
    if alias.implies == "arp" and rarp:
        conditions.append(_ether_types((fields.ARP, fields.RARP), term))
    elif alias.implies:
        conditions += _shorthand(alias.implies, term)
    elif alias.field == "nw_proto" and re.search(r"\b[a-z]", value):
        # A protocol's name is never an ARP opcode, though its number can be.
        conditions.append(_ether_types((fields.IPV4, fields.IPV6), term))
    return conditions


def _shorthand(name: str, term: Term) -> list[Condition]:
    types, protocol = SHORTHANDS[name]
    conditions = [_ether_types(types, term)]
    if protocol is not None:
        conditions.append(Condition("nw_proto", Values.of(8, [protocol]), term, True))
    return conditions


def _ether_types(types: tuple[int, ...], term: Term) -> Condition:
    return Condition("dl_type", Values.of(16, types), term, True)


def _values(text: str, notation: Notation) -> Values:
    if "=" in text:
        raise ValueError("a term has one '='; separate terms with ';' or ','")
    items = [text]
    if "{" in text or "}" in text:
        if not re.fullmatch(r"\{[^{}]*\}", text):
            raise ValueError("a set is one pair of braces, as in {80, 443}")
        items = [item for item in re.split("[,\n]", text[1:-1]) if item.strip()]
        if not items:
            raise ValueError("an empty set can never match")
    tidy = (_SPACED_OPERATOR.sub(r"\1", " ".join(item.split())) for item in items)
    parts = []
    for item in tidy:
        try:
            parts.append(notation.read(item))
        except ValueError as error:
            where = f"in {quote(item)}, " if len(items) > 1 else ""
            raise ValueError(f"{where}{error}") from None
    return Values.union(parts)


def _refuse_switch_state(text: str) -> None:
    name = re.split("[^a-z0-9_]", text.lower())[0]
    instead = fields.SWITCH_STATE.get("reg" if _REGISTER.fullmatch(name) else name)
    if instead:
        raise ValueError(
            f"{name} is switch state, not packet content, and means nothing stable "
            f"at a port; instead, {instead}"
        )


def _describe(character: str) -> str:
    name = unicodedata.name(character, "a control or unassigned character").lower()
    advice = "remove it or retype it in plain ASCII"
    if "quot" in name or "apostrophe" in name:
        advice = "a filter has no quotes inside it"
    elif character == "!":
        advice = "to leave traffic out, use the contract's exclude"
    elif character == "*":
        advice = "for any value, leave the term out; for a network, write a prefix"
    elif character in "<>":
        advice = "write a range, as in 1024-65535"
    elif character in "[]()":
        advice = "write a set with braces, as in {80, 443}"
    elif character.isascii():
        advice = "terms are written field = value and joined by ';'"
    return f"unexpected character U+{ord(character):04X} ({name}); {advice}"


def _unknown(name: str) -> str:
    if not name:
        return "the field's name is missing before '='"
    if name in SHORTHANDS:
        return f"{name} is a shorthand and takes no value"
    if advice := habits.advise(name):
        return advice
    if name[0].isdigit() or _ADDRESS.fullmatch(name):
        return "expected field = value; write several values as a set, as in {80, 443}"
    first = re.split("[ \t:]", name)[0]
    if first in SHORTHANDS:
        return f"expected ';' or ',' after {first}"
    if first in FIELDS or first in ALIASES:
        return f"expected '=' after {first}"
    near = suggest(name, [*FIELDS, *SHORTHANDS]) or suggest(name, ALIASES)
    return "unknown field" + (near or f"; the fields are {', '.join(FIELDS)}")
