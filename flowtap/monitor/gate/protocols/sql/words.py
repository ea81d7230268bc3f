"""The tokens of a skeleton, and the text that sqlglot is given for them."""

import enum
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable
from flowtap.monitor.gate.protocols.sql import literals, vocabulary

MAX_TOKENS = 4096
MAX_DEPTH = 24
_PART = r'(?:[A-Za-z_][\w$]*+|`(?:[^`]|``)++`|"[^"`]++"(?!"))'
_TOKEN = re.compile(
    r"[ \t\n\r\f\v]*+(?:"
    rf"(?P<name>{_PART}(?:\.{_PART})*+(?:\.\*)?)(?![.@])"
    r"|(?P<variable>@@?[\w$.]++)"
    rf"|(?P<value>[{literals.MARKS}])"
    r"|(?P<sign><=>|<>|<=|>=|!=|<<|>>|&&|\|\||:=|->>?|[-+*/%=<>!~^&|(),;])"
    r"|(?P<other>.))",
    re.S | re.A,
)


class Kind(enum.Enum):
    NAME = enum.auto()
    VARIABLE = enum.auto()
    VALUE = enum.auto()
    SIGN = enum.auto()


class Token(NamedTuple):
    kind: Kind
    # A sign, a value's mark, or a variable or plain word in capitals. For a quoted
    # or dotted name it is a backtick, so that no name can pass for a keyword.
    key: str
    # A name's parts.
    parts: tuple[str, ...] = ()
    # A value's place in the text's values.
    place: int = -1


def statements(skeleton: str) -> Iterator[list[Token]]:
    tokens: list[Token] = []
    place = depth = 0
    for count, match in enumerate(_TOKEN.finditer(skeleton.rstrip(" \t\n\r\f\v"))):
        group = match.lastgroup or ""
        text = match[group]
        depth += (text == "(") - (text == ")")
        if count >= MAX_TOKENS or depth > MAX_DEPTH:
            raise OverLimit(
                f"the SQL has over {MAX_TOKENS} tokens or {MAX_DEPTH} levels of nesting"
            )
        if group == "other" or depth < 0:
            near = skeleton[match.start(group) :][:16]
            raise Unreadable(f"the SQL cannot be read at {near!a}")
        if text == ";":
            yield tokens
            tokens = []
        elif group == "name":
            tokens.append(_name(text))
        elif group == "value":
            tokens.append(Token(Kind.VALUE, text, place=place))
            place += 1
        else:
            tokens.append(Token(Kind[group.upper()], text.upper()))
    if tokens:
        yield tokens


def _name(text: str) -> Token:
    written = re.findall(rf"{_PART}|\*", text, re.A)
    # The server reads FROM.`t` as a keyword and a table.
    if len(written) > 1 and written[0].upper() in vocabulary.RESERVED:
        raise Unreadable(f"the SQL has a dot after {written[0]}")
    try:
        parts = tuple(
            part[1:-1].replace("``", "`").encode("latin-1").decode()
            if part[0] in '`"'
            else part
            for part in written
        )
    except UnicodeDecodeError:
        raise Unreadable("a name in the SQL is not UTF-8") from None
    return Token(Kind.NAME, text.upper() if parts == (text,) else "`", parts)


def rewrite(tokens: Sequence[Token]) -> tuple[str, list[int]]:
    """The text for sqlglot, and where each token starts in it.

    Every name is quoted, so that none is taken for another dialect's keyword. A
    value becomes its own place, and an ordinary built-in function becomes ``F``.
    """
    pieces, starts, at = [], [], 0
    for index, token in enumerate(tokens):
        key = token.key
        if token.kind is Kind.VALUE:
            piece = {literals.STRING: "'{}'", literals.BINARY: "x'00'"}.get(key, "{}")
            piece = piece.format(token.place)
        elif token.kind is Kind.VARIABLE:
            piece = "@v"
        elif token.kind is Kind.SIGN or key in vocabulary.RESERVED:
            piece = {"DISTINCTROW": "DISTINCT", "&&": "AND", "||": "OR"}.get(key, key)
        elif key in vocabulary.FUNCTIONS and _is_called(tokens, index):
            piece = "F"
        elif key in vocabulary.UNRESERVED or (
            key in vocabulary.SPECIAL_FUNCTIONS and _is_called(tokens, index)
        ):
            piece = token.parts[0]
        else:
            piece = ".".join(
                part if part == "*" else "`{}`".format(part.replace("`", "``"))
                for part in token.parts
            )
        pieces.append(piece)
        starts.append(at)
        at += len(piece) + 1
    return " ".join(pieces), starts


def _is_called(tokens: Sequence[Token], index: int) -> bool:
    return (
        index + 1 < len(tokens)
        and tokens[index + 1].key == "("
        and tokens[index - 1].key not in ("INTO", "WITH", "RECURSIVE")
    )


def split_at_commas(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    part: list[Token] = []
    depth = 0
    for token in tokens:
        depth += (token.key == "(") - (token.key == ")")
        if token.key == "," and not depth:
            yield part
            part = []
        else:
            part.append(token)
    yield part


def keyword(key: str) -> Token:
    return Token(Kind.NAME, key, (key,))
