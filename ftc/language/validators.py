"""The ``validate_`` builtins, which yield "" or a complaint."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from ftc.errors import AdviceError
from ftc.language.values import Value, show

_REGEX_CHARACTERS = 1024
_REGEX_BYTES = 2**18
# An escape, a character class, or a repeat without its minimum.
_REGEX_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|\{,(?=[0-9]*\})", re.DOTALL)
# Congress's regexes are Python's. RE2 refuses the first, and reads the second as text.
_IN_RE2 = {r"\Z": r"\z", "{,": "{0,"}


class RegexError(AdviceError):
    """Not a failure of the literal: Congress might have matched this regex."""


def number(
    convert: Callable[[Value], float], minimum: Value, maximum: Value, value: Value
) -> str:
    try:
        found = convert(value)
    except ValueError:
        found = math.nan
    # NaN would pass for being within any bounds.
    if isinstance(found, float) and math.isnan(found):
        return f"{show(value)} is not a number of that type"
    if minimum != "" and found < convert(minimum):
        return f"{found} is less than {minimum}"
    if maximum != "" and found > convert(maximum):
        return f"{found} is greater than {maximum}"
    return ""


def string(
    regex: Value, longest: Value, quotes: Value, ignore_case: Value, value: Value
) -> str:
    text = str(value)
    if _is_set(quotes) and text[:1] in ("'", '"'):
        if len(text) < 2 or text[-1] != text[0]:
            return f"{show(text)} lacks its closing quote"
        text = text[1:-1]
    if _is_set(longest) and len(text) > int(longest):
        return f"{show(text)} is longer than {longest} characters"
    if regex and not compile_regex(str(regex), _is_set(ignore_case)).match(text):
        return f"{show(text)} does not match {show(regex)}"
    return ""


def _is_set(flag: Value) -> bool:
    return bool(flag) and flag not in ("False", "None")


@functools.lru_cache(maxsize=64)
def compile_regex(regex: str, ignore_case: bool = False) -> Any:
    """RE2 matches in linear time, whatever the regex."""
    import re2

    options = re2.Options()
    options.case_sensitive = not ignore_case
    options.max_mem = _REGEX_BYTES
    options.never_capture = True
    options.log_errors = False
    try:
        if len(regex) <= _REGEX_CHARACTERS:
            spelled = _REGEX_PART.sub(lambda p: _IN_RE2.get(p[0], p[0]), regex)
            return re2.compile(spelled, options)
        problem = f"it has more than {_REGEX_CHARACTERS:,} characters"
    except re2.error as error:
        detail = error.args[0]
        problem = detail.decode(errors="replace") if type(detail) is bytes else detail
    raise RegexError(
        f"RE2 refuses the regex {show(regex[:60])}: {problem[:100]}",
        "simplify it; there are no backreferences or lookaround",
    )
