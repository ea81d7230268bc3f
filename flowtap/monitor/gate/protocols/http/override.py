"""Find the parameter ``_method`` in a body of any size, as it streams."""

import re
from typing import Final

from flowtap.model.rules import paths
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.http.headers import Headers

# Longer than any match, once the padding before the name is left out.
_TAIL: Final = 64
_SECONDS_PER_STEP: Final = 2e-6
_SECONDS_PER_BYTE: Final = 2e-8


class Search:
    def finds(self, data: bytes, is_last: bool) -> bool:
        """``is_last``: surely no more of the body follows."""
        raise NotImplementedError

    def size(self) -> int:
        return 0


def searches(headers: Headers, is_form: bool, meter: Meter) -> list[Search]:
    """One for each way in which some server would read the body of a POST."""
    found: list[Search] = []
    # Laravel looks for these in all of the header.
    if b"/json" in headers.content_type or b"+json" in headers.content_type:
        found.append(_InJson(meter))
    if headers.media.startswith(b"multipart/"):
        delimiter = _delimiter(headers.get(b"content-type") or b"")
        found.append(_InParts(delimiter, meter))
        # Without a boundary, Rack reads it as a form.
        is_form = not delimiter
    if is_form:
        found.append(_InForm())
    return found


class _InForm(Search):
    def __init__(self) -> None:
        # The start of the last parameter, while it could still become the name.
        self._tail: bytes | None = b""

    def finds(self, data: bytes, is_last: bool) -> bool:
        text = (b"=" if self._tail is None else self._tail) + data
        if paths.overrides_method(text):
            return True
        start = max(text.rfind(b"&"), text.rfind(b";")) + 1
        cut = max(start, len(text) - _TAIL)
        if (escape := text.rfind(b"%", max(start, cut - 2), cut)) >= 0:
            cut = escape
        is_open = cut == start or paths.is_padding(text[start:cut])
        self._tail = text[cut:] if is_open else None
        return False


_KEY: Final = re.compile(
    b'"%b"\\s*+:' % b"".join([rb"(?:%c|\\u00(?i:%x))" % (c, c) for c in b"_method"])
).finditer
_ESCAPED_LETTER: Final = re.compile(rb"\\u00[567]").search
_BEFORE_ROOT: Final = b" \t\r\n\xef\xbb\xbf"
_NO_STRUCTURE: Final = bytes([n for n in range(256) if n not in b'"{}'])


class _InJson(Search):
    """Only a key of the outermost object counts."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._has_begun = self._is_object = False
        # What may be the start of the key. The rest is the state just before it.
        self._tail = b""
        self._depth = 0
        self._in_string = self._in_escape = False

    def finds(self, data: bytes, is_last: bool) -> bool:
        if not self._has_begun:
            data = data.lstrip(_BEFORE_ROOT)
            self._has_begun, self._is_object = bool(data), data.startswith(b"{")
        if not self._is_object:
            return False
        text, at = self._tail + data, 0
        if b'_method"' in text or (ord("\\") in text and _ESCAPED_LETTER(text)):
            self._meter.work(len(text) * _SECONDS_PER_BYTE)
            for key in _KEY(text):
                self._meter.work(_SECONDS_PER_STEP)
                self._pass(text[at : key.start()])
                at = key.start()
                if self._depth == 1 and not self._in_string:
                    return True
        if not is_last:
            # Any number of blanks may come before the colon, so one stands for all.
            end = min(len(text.rstrip()) + 1, len(text))
            cut = max(at, end - _TAIL)
            self._pass(text[at:cut])
            self._tail = text[cut:end]
        return False

    def _pass(self, text: bytes) -> None:
        """Follow the strings and the braces, with no step of ours for each."""
        if self._in_escape:
            text = b"\\" + text
        if ord("\\") in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
            self._in_escape = text.endswith(b"\\")
        marks = text.translate(None, _NO_STRUCTURE).replace(b'""', b"")
        self._meter.work(len(marks) * _SECONDS_PER_BYTE)
        pieces = (b'"' + marks if self._in_string else marks).split(b'"')
        outside = b"".join(pieces[::2])
        self._depth += 2 * outside.count(b"{") - len(outside)
        self._in_string = len(pieces) % 2 == 0


# Servers differ on where a boundary ends, but none ends it sooner.
_BOUNDARY: Final = re.compile(rb'(?i:boundary)="?( *)([^\s";,\\]{1,70})').match
_SECOND_BOUNDARY: Final = re.compile(rb"boundary[\s*\d]*+=").search
# Every server ends a part's head here, unless the line is also a delimiter.
_END_OF_HEAD: Final = re.compile(rb"\n[\w-]++:[^\r\n\0]*+\r\n\r\n").search
_LINE: Final = 512
# Some server or other skips each of these in or around a name, so all become spaces.
_SKIPPED: Final = b"\t\n\v\f\r\\\"'=[]"
_PLAINLY: Final = bytes.maketrans(_SKIPPED, b" " * len(_SKIPPED)).lower()
_LETTERS: Final = b" *+".join([b"(?:%c|%%%x)" % (c, c) for c in b"method"])
# Rack also takes Content-ID for the name, and drops the escapes of ISO 2022 from it.
_NAME: Final = re.compile(
    rb"[;:](?: *+n *+a *+m *+e(?:\*[*\d]*+ ++(?:[\w-]++ ++){0,2}| ++)"
    rb"|(?<=content-id:) *+)"
    rb"(?:(?:[_.]|%%5f|%%2e) *+%b[^\w.%%-]|(?:[_method] *+){0,7}\x1b)" % _LETTERS
).search
_WORDS: Final = 24
_AFTER_NUL: Final = re.compile(rb"\0[^\n]*+").sub


def _delimiter(content_type: bytes) -> bytes:
    """What all servers' delimiters have in them. Empty if that is not sure."""
    lower = content_type.lower()
    at = lower.find(b"boundary")
    found = _BOUNDARY(content_type, max(at, 0))
    if found is None or _SECOND_BOUNDARY(lower, at + 1):
        return b""
    # PHP prefers the word in lower case, wherever it is, and takes the next value.
    later = content_type.find(b"boundary")
    if later > at and ord("=") in content_type[later:]:
        return b""
    boundary: bytes = found[2]
    return boundary if found[1] else b"--" + boundary


class _InParts(Search):
    """Only the head of a part counts, since a file may hold any text.

    Where servers could differ on what is a head, all that may be one is searched.
    """

    def __init__(self, delimiter: bytes, meter: Meter) -> None:
        self._delimiter = delimiter
        self._meter = meter
        self._in_head = not delimiter
        # What may be the start of a delimiter, or of a head's last line.
        self._tail = b""
        # The last words of the heads. PHP reads each line only as far as a NUL.
        self._words = self._words_of_php = b""
        self._is_after_nul = False

    def size(self) -> int:
        return len(self._tail) + len(self._words) + len(self._words_of_php)

    def finds(self, data: bytes, is_last: bool) -> bool:
        heads = self._heads(data) if self._delimiter else data
        if not heads:
            return False
        self._meter.work(len(heads) * _SECONDS_PER_BYTE)
        text = self._words + heads.translate(_PLAINLY)
        heads = b"\0" + heads if self._is_after_nul else heads
        self._is_after_nul = heads.rfind(b"\0") > heads.rfind(b"\n")
        of_php = self._words_of_php + _AFTER_NUL(b"", heads).translate(_PLAINLY)
        if _NAME(text) or (of_php != text and _NAME(of_php)):
            return True
        self._words, self._words_of_php = _last_words(text), _last_words(of_php)
        return False

    def _heads(self, data: bytes) -> bytes:
        known, text, delimiter = len(self._tail), self._tail + data, self._delimiter
        heads: list[bytes] = []
        at = 0
        while True:
            self._meter.work(_SECONDS_PER_STEP)
            if not self._in_head:
                start = text.find(delimiter, at)
                if start < 0:
                    self._tail = text[max(at, len(text) - len(delimiter)) :]
                    break
                at, self._in_head = start, True
            end = _END_OF_HEAD(text, at)
            if end is None:
                heads.append(text[max(at, known) :])
                self._tail = text[max(at, len(text) - _LINE) :]
                break
            heads.append(text[max(at, known) : end.end()])
            at, self._in_head = end.end(), delimiter in end[0]
        return b"".join(heads)


def _last_words(text: bytes) -> bytes:
    """With one space for each run of them, so that no padding hides the name."""
    words = b" ".join(text.rsplit(None, _WORDS)[-_WORDS:])
    return words[-2 * _TAIL :] + (b" " if text.endswith(b" ") else b"")
