"""Put a syntax error into words, and guess what its author meant."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from lark import Token

from ftc.language.diagnostics import Report
from ftc.language.source import Source, Span

_CURLY_QUOTES = "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb"
_ONE_STRING = re.compile(
    r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'""", re.DOTALL
)
_NO_INFIX = "there are no operators; use builtins such as lt(x, y) or equal(x, y)"
_CHARACTER_HINTS = {
    **dict.fromkeys("<>*/", _NO_INFIX),
    **dict.fromkeys("{}", "there are no sets; write one fact for each member"),
    "%": "a comment starts with '#' or '//'",
    "&": "join the conditions of a rule with ','",
    "|": "for 'or', write two rules with the same head",
    "\\": "write 'not' for negation; a statement may span lines without '\\'",
    "`": "put a string between \" or ' quotes",
}


def span_of(source: Source, first: Token, last: Token | None = None) -> Span:
    last = first if last is None else last
    return Span(source, first.start_pos or 0, last.end_pos or 0)


def explain(
    source: Source,
    tokens: Sequence[Token],
    index: int,
    expected: Collection[str],
    report: Report,
) -> None:
    """Report that the parser could not take ``tokens[index]``."""
    token = tokens[index]
    message, hint = _bad_token(token) or _out_of_place(tokens, index, expected)
    report.error(span_of(source, token), "syntax", message, hint)


def check_string(span: Span, shown: str, report: Report) -> None:
    """Report the forms of string that do not mean what they do in Python."""
    text = span.text
    if text.lstrip("rRuUbB").startswith(('"""', "'''")):
        report.error(
            span,
            "syntax",
            "triple-quoted strings are not supported",
            "use one pair of quotes, on one line",
        )
    elif text[0] not in "\"'":
        report.warning(
            span,
            "quirk",
            f"as in Congress, a prefixed string keeps its opening quote: {shown}",
            "drop the prefix; backslashes are never decoded anyway",
        )
    elif not _ONE_STRING.fullmatch(text):
        report.warning(
            span,
            "quirk",
            f"as in Congress, strings that touch keep the quotes between them: {shown}",
            "put a comma between two arguments, or join strings with concat",
        )


def _bad_token(token: Token) -> tuple[str, str] | None:
    match token.type:
        case "OPEN_STRING" if any(c in token for c in _CURLY_QUOTES):
            return (
                "the string is not closed: a curly quote does not end it",
                f"close it with a straight {token[0]}",
            )
        case "OPEN_STRING":
            return "the string is not closed", f"add {token[0]} before the line ends"
        case "OPEN_COMMENT":
            return "the comment is not closed", "end it with */"
        case "BAD_NUMBER":
            return f"'{token[:40]}' is not a decimal number", _number_hint(token[:40])
        case "STRAY" if token in _CURLY_QUOTES:
            return (
                f"curly quote {token} ({_character_name(token)})",
                "word processors put these in; use straight quotes, \" or '",
            )
        case "STRAY":
            return (
                f"unexpected character '{token}' ({_character_name(token)})",
                _CHARACTER_HINTS.get(
                    str(token),
                    "names hold ASCII letters, digits, '_' and '.'; "
                    "put other text between quotes",
                ),
            )
    return None


def _character_name(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()


def _number_hint(text: str) -> str:
    if text.isdigit():
        return f"drop the leading zero: {int(text)}"
    try:
        return f"write {int(text, 0)}"
    except ValueError:
        return "put text, such as an id, between quotes"


def _out_of_place(
    tokens: Sequence[Token], index: int, expected: Collection[str]
) -> tuple[str, str]:
    token = tokens[index]
    before = tokens[index - 1].type if index else None
    found = "the end of the text" if token.type == "$END" else f"'{token[:40]}'"
    in_arguments = "CLOSE" in expected and "$END" not in expected

    if {before, token.type} == {"BANG", "EQUAL"} or (
        token.type == "BANG" and tokens[index + 1].type == "EQUAL"
    ):
        return "there is no operator '!='", "write not equal(x, y)"
    if token.type in ("NOT", "EXECUTE", "CHANGE") and "STRING" in expected:
        return f"{found} is a reserved word", "choose another name"
    if "STRING" in expected:
        wanted = "a variable, string or number"
        hint = "remove the comma" if before == "COMMA" else "an argument goes here"
        if token.type == "LSQB":
            hint = "there are no lists; write one fact for each member"
    elif in_arguments:
        wanted, hint = "',' or ')'", "separate arguments with ',' and end them with ')'"
        if token.type == "_OPEN":
            hint = "terms do not nest; is a ')' missing before this?"
        elif token.type in ("FLOAT", "SIGN", "COLON"):
            hint = "put an address or an id between quotes; use builtins to compute"
    elif before in ("EXECUTE", "CHANGE"):
        wanted, hint = "'['", f"write {tokens[index - 1]}[service:action(...)]"
    elif "RSQB" in expected and "NAME" not in expected:
        wanted, hint = "']'", "close the bracket after the action"
    elif before in ("COMMA", "_IF", "NOT", "BANG", "LSQB", "COLON"):
        wanted, hint = "a table's name", f"finish the rule after '{tokens[index - 1]}'"
        if before == "COLON":
            hint = "write ':-' between a rule's head and its body"
        elif token.type == "_OPEN":
            hint = "conditions cannot be grouped; give the group a rule of its own"
    else:
        wanted, hint = "',', ':-' or a new statement", "a rule is: head(x) :- body(x)"
        if token.type == "EQUAL":
            hint = _NO_INFIX
        elif token.type in ("CLOSE", "RSQB"):
            hint = f"nothing is open here; remove the {found}"
    return f"expected {wanted}, found {found}", hint
