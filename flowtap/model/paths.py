"""Decode the path of an HTTP request, and say where servers would disagree on it."""

import re
from collections.abc import Callable
from typing import Final
from urllib.parse import unquote_to_bytes

from flowtap.model.rules import Quirk

# How often a path may be percent-encoded.
_DEPTH: Final = 4
_PLAIN: Final = re.compile(rb"(?:/(?!\.)[!\"$&-.0-:<->@-\[\]-~]++)*+/?").fullmatch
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


class PathError(ValueError):
    """No rule can allow the path. The text says what it has."""


class Path:
    def __init__(
        self, text: str, quirks: tuple[Quirk, ...], readings: tuple[str, ...]
    ) -> None:
        # Decoded, but for ``%2F``. This is what rules match.
        self.text = text
        self.quirks = quirks
        # What else a server, or a proxy and the server behind it, could take it for.
        self.readings = readings


def read(raw: bytes) -> Path:
    """``raw`` is as it was sent, without the query. Raises ``PathError``."""
    if _PLAIN(raw) and raw:
        return Path(raw.decode(), (), ())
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
    return Path(text, tuple(quirks), _readings(text))


def value(segment: str, quirks: tuple[Quirk, ...]) -> str | None:
    """What a segment of ``Path.text`` stands for, if all servers would agree."""
    if ";" in segment and Quirk.SEMICOLON in quirks:
        return None
    if "%" not in segment:
        return segment
    if Quirk.DOUBLE_ENCODING not in quirks:
        segment = segment.replace("%2F", "/")
    return None if _ESCAPE.search(segment.encode()) else segment


def _has(what: bytes) -> PathError:
    return PathError(f"the path has {what.decode('latin-1')!r}")


def _fully_decoded(text: bytes) -> bytes:
    for _ in range(_DEPTH):
        if not _ESCAPE.search(text):
            return text
        text = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), text)
    raise PathError(f"the path is percent-encoded over {_DEPTH} times")


def _readings(text: str) -> tuple[str, ...]:
    if not _UNSETTLED.search(text):
        return ()
    found, fresh = {text}, {text}
    while fresh:
        fresh = {habit(one) for one in fresh for habit in _HABITS} - found
        found |= fresh
    return tuple(sorted({_SLASHES.sub("/", one) for one in found} - {text}))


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
