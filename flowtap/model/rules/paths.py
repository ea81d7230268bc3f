"""Decode an HTTP request's target, and say where servers would disagree on it."""

import re
from collections.abc import Callable
from typing import Any, Final
from urllib.parse import unquote_to_bytes

import re2

from flowtap.model.rules.types import Quirk

# How often a path may be percent-encoded.
_DEPTH: Final = 4
_PLAIN: Final = re.compile(rb"/[!\"$&-:<->@-\[\]-~]*").fullmatch
_SPELLING: Final = re.compile(rb"[^!\"$->@-\[\]-~]|%(?![0-9A-Fa-f]{2})")
_SLASH: Final = re.compile(rb"%2[Ff]")
_ESCAPE: Final = re.compile(rb"%(?:u00)?([0-9a-f]{2})", re.I)
_CONTROL: Final = re.compile(rb"[\0-\x1f\x7f]")
_DOTS: Final = re.compile(rb"[/\\]\.\.? *(?:[/\\;?#\0-\x1f]|\Z)")
# With the last three, UTF-8 spells ASCII the long way.
_DANGEROUS: Final = re.compile(
    rb"[/\\\0-\x1f\x7f]|%[Uu][0-9A-Fa-f]{4}|[\xc0\xc1][\x80-\xbf]|[\xe0\xf0]\x80"
)
_EMPTY: Final = re.compile(rb"/(?:;[^/]*)?/")
_SLASHES: Final = re.compile(r"//+")
_PARAMETERS: Final = re.compile(r";[^/]*")
_REPARSED: Final = re.compile(r"[?#].*", re.S)
_UNSETTLED: Final = re.compile(r"[%\\;?#]|//")
# What servers strip from a parameter's name, or turn into an underscore.
_PAD: Final = rb"(?:[\[\] +._]|%(?:20|2e|5[bdf]))"
_METHOD: Final = b"".join([b"(?:%c|%%%x|%%%x)" % (c, c, c ^ 0x20) for c in b"method"])


def _search(pattern: bytes) -> Any:
    """RE2 takes the same time for each byte, and a set is its cheapest call."""
    options = re2.Options()
    options.encoding, options.case_sensitive = re2.Options.Encoding.LATIN1, False
    alone = re2.Set.SearchSet(options)
    alone.Add(pattern)
    alone.Compile()
    return alone.Match


_OVERRIDE: Final = _search(
    rb"(?:^|[&;])%b*(?:[_.]|%%5f|%%2e)%b%b{0,8}(?:[\[\]=\x00]|%%(?:5[bd]|00))"
    % (_PAD, _METHOD, _PAD)
)
_PADDING: Final = _search(rb"^%b*$" % _PAD)


class PathError(ValueError):
    """No rule can allow the path. The text says what it has."""


class Path:
    def __init__(self, text: str, quirks: tuple[Quirk, ...], is_plain: bool) -> None:
        # Decoded, but for ``%2F``. This is what rules match.
        self.text = text
        self.quirks = quirks
        # It has no other reading.
        self.is_plain = is_plain

    def readings(self) -> list[str]:
        """What else a server, or a proxy and the one behind it, could take it for."""
        found, fresh = {self.text}, {self.text}
        while fresh:
            fresh = {habit(one) for one in fresh for habit in _HABITS} - found
            found |= fresh
        return sorted({_SLASHES.sub("/", one) for one in found} - {self.text})


def read(raw: bytes) -> Path:
    """``raw`` is as it was sent, without the query. Raises ``PathError``."""
    if _PLAIN(raw):
        text = raw.decode()
        if "//" not in text and "/." not in text:
            return Path(text, (), True)
    if not raw.startswith(b"/"):
        raise PathError("the target is not a path")
    if found := _SPELLING.search(raw):
        if not found[0].isascii():
            raise PathError("the path is not in ASCII")
        raise _has(raw[found.start() :][:3] if found[0] == b"%" else found[0])
    once = unquote_to_bytes(raw)
    if found := _CONTROL.search(once):
        raise _has(found[0])
    fully = _fully_decoded(once)
    if found := _DOTS.search(fully):
        raise _has(found[0])
    try:
        text = unquote_to_bytes(_SLASH.sub(b"%252F", raw)).decode()
    except UnicodeDecodeError:
        raise PathError("the path is not UTF-8") from None
    quirks = []
    if b"\\" in once or _SLASH.search(raw):
        quirks.append(Quirk.ENCODED_SLASH)
    if b";" in raw:
        # Once it is decoded, nothing tells the two apart.
        if once.count(b";") != raw.count(b";"):
            raise PathError("the path has both ';' and '%3B'")
        quirks.append(Quirk.SEMICOLON)
    if _EMPTY.search(raw):
        quirks.append(Quirk.EMPTY_SEGMENT)
    if fully != once and _DANGEROUS.findall(fully) != _DANGEROUS.findall(once):
        quirks.append(Quirk.DOUBLE_ENCODING)
    return Path(text, tuple(quirks), not _UNSETTLED.search(text))


def value(segment: str, quirks: tuple[Quirk, ...]) -> str | None:
    """What a segment of ``Path.text`` stands for, if all servers would agree."""
    if ";" in segment and Quirk.SEMICOLON in quirks:
        return None
    if "%" not in segment:
        return segment
    if Quirk.DOUBLE_ENCODING not in quirks:
        segment = segment.replace("%2F", "/")
    return None if _ESCAPE.search(segment.encode()) else segment


def overrides_method(parameters: bytes) -> bool:
    """Whether a query or form, as it was sent, has what is taken for ``_method``."""
    return bool(_OVERRIDE(parameters))


def is_padding(text: bytes) -> bool:
    """Whether some server would ignore it before a parameter's name."""
    return bool(_PADDING(text))


def _has(what: bytes) -> PathError:
    return PathError(f"the path has {what.decode('latin-1')!r}")


def _fully_decoded(text: bytes) -> bytes:
    for _ in range(_DEPTH):
        if not _ESCAPE.search(text):
            return text
        text = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), text)
    raise PathError(f"the path is percent-encoded over {_DEPTH} times")


def _decodes(text: str) -> str:
    decoded = _fully_decoded(text.encode()).decode(errors="replace")
    return decoded.replace("\\", "/")


# What some server does to a path before it routes by it.
_HABITS: Final[tuple[Callable[[str], str], ...]] = (
    _decodes,
    lambda text: _PARAMETERS.sub("", text),
    lambda text: text.partition(";")[0],
    lambda text: _REPARSED.sub("", text),
)
