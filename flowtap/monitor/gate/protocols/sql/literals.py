"""Split SQL text into a skeleton and its values, as the server's lexer would."""

import functools
import re
from typing import NamedTuple

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import Unreadable

# What stands for a value in a skeleton. The text may not have them outside a string.
STRING, NUMBER, BINARY, PARAMETER = "\x01", "\x02", "\x03", "\x04"
MARKS = STRING + NUMBER + BINARY + PARAMETER
_SECONDS_PER_BYTE = 1e-7
_SECONDS_PER_PIECE = 1.5e-6
_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_ESCAPES |= {"%": "\\%", "_": "\\_"}
_ITEM = rf"\s*+(?:-?[{MARKS}]|NULL|DEFAULT|_binary\s*+[{MARKS}])\s*+"
_ROW = rf"\s*+\({_ITEM}(?:,{_ITEM})*+\)\s*+"
# The third and later rows of VALUES, and items of IN.
_REPEATS = re.compile(
    rf"(?:\bVALUES{_ROW},{_ROW}((?:,{_ROW})++)|\bIN\s*+\({_ITEM},{_ITEM}((?:,{_ITEM})++))"
    r"|`[^`]*+`|\"[^\"]*+\"",
    re.I | re.A,
)


class Quoting(NamedTuple):
    """The parts of ``sql_mode`` that change where a string ends."""

    backslash_escapes: bool = True
    ansi_quotes: bool = False


class Text(NamedTuple):
    """All text is bytes read as Latin-1."""

    skeleton: str
    # One for each mark: the text as written, or a parameter's number.
    values: list[str | int]
    parameters: int


@functools.cache
def _lexer(quoting: Quoting) -> re.Pattern[str]:
    def string(q: str) -> str:
        if quoting.backslash_escapes:
            return rf"{q}(?:[^{q}\\]++|\\.|{q}{q})*+{q}"
        return rf"{q}(?:[^{q}]++|{q}{q})*+{q}"

    # MySQL does not announce ANSI_QUOTES, under which \" would end a name.
    double = r'"(?:[^"\\]++|\\[^"]|"")*+"' if quoting.backslash_escapes else string('"')
    name = r"`(?:[^`]++|``)*+`" + (r'|"[^"]*+"' if quoting.ansi_quotes else "")
    alone = r"(?<![\w$.@])"
    return re.compile(
        r"(?=[-'\"`#/?.0-9nNxXbB\x00-\x08])(?:"
        rf"(?P<name>{name})"
        rf"|(?P<binary>{alone}(?:[xXbB]'[0-9a-fA-F]*+'|0[xb][0-9a-fA-F]++(?![\w$.])))"
        rf"|(?P<string>(?:{alone}[nN])?{string(chr(39))}|{double})"
        rf"|(?P<number>{alone}(?<![`\"])(?:\d++(?:\.\d*+)?+|\.\d++)(?:[eE][-+]?\d++)?+"
        r"(?![\w$.]))"
        r"|(?P<comment>/\*.*?\*/|(?:#|--(?=[\x00-\x20\x7f]|\Z))[^\n]*+)"
        r"|(?P<parameter>\?(?![\w$]))"
        r"|(?P<stray>['\"`\x00-\x08]|/\*))",
        re.S | re.A,
    )


def split(sql: bytes, quoting: Quoting, meter: Meter) -> Text:
    values: list[str | int] = []
    parameters = pieces = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal parameters, pieces
        pieces += 1
        if not pieces % 1024:
            meter.work(1024 * _SECONDS_PER_PIECE)
        kind, text = match.lastgroup, match[0]
        if kind == "name":
            return text if text.isprintable() else _name(text)
        if kind == "comment":
            _check_comment(text)
            return " "
        if kind == "stray":
            raise Unreadable(
                'the SQL has an unclosed quote or comment, a control character, or \\" '
                "between double quotes"
            )
        if kind == "parameter":
            values.append(parameters)
            parameters += 1
            return PARAMETER
        values.append(text)
        return STRING if kind == "string" else NUMBER if kind == "number" else BINARY

    if len(sql) > 2048:
        meter.work(len(sql) * _SECONDS_PER_BYTE)
    skeleton = _lexer(quoting).sub(replace, sql.decode("latin-1"))
    if len(values) > 8:
        meter.work(len(values) * _SECONDS_PER_PIECE)
        skeleton, values = _without_repeats(skeleton, values)
    return Text(skeleton, values, parameters)


def unquoted(text: str, quoting: Quoting) -> bytes:
    text = text.lstrip("nN")
    quote, body = text[0], text[1:-1]
    if quoting.backslash_escapes and "\\" in body:
        body = re.sub(
            rf"\\(.)|{quote}({quote})",
            lambda match: match[2] or _ESCAPES.get(match[1], match[1]),
            body,
            flags=re.S,
        )
    else:
        body = body.replace(quote * 2, quote)
    return body.encode("latin-1")


def _name(text: str) -> str:
    if re.search(r"[\0-\x1f]", text):
        raise Unreadable("a name in the SQL has a control character")
    return text


def _check_comment(text: str) -> None:
    if text.startswith(("/*!", "/*M!")):
        raise Unreadable(
            "the SQL has an executable comment, which only some servers run"
        )
    if "\0" in text or (text[0] == "/" and "/*" in text[2:]):
        raise Unreadable("the SQL has a comment whose end servers disagree on")
    if text.startswith("/*+") and re.search(r"['\"`]|set_var", text, re.I):
        raise Unreadable("the SQL has an optimizer hint with quotes or SET_VAR")


def _without_repeats(
    skeleton: str, values: list[str | int]
) -> tuple[str, list[str | int]]:
    """So that a bulk statement is small, and the same whatever its length."""
    kept, kept_values = [], []
    at = used = 0
    for match in _REPEATS.finditer(skeleton):
        if match.lastindex:
            start, end = match.span(match.lastindex)
            kept.append(skeleton[at:start])
            before = sum(map(kept[-1].count, MARKS))
            kept_values += values[used : used + before]
            used += before + sum(map(match[match.lastindex].count, MARKS))
            at = end
    return "".join(kept) + skeleton[at:], kept_values + values[used:]
