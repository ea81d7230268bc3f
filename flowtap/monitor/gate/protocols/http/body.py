"""Decode a request's body as it arrives, within bounds."""

import re
import zlib
from collections.abc import Callable

from flowtap.monitor.gate.protocols.documents import MAX_BODY
from flowtap.monitor.gate.protocols.findings import Unreadable

#: Past ``MAX_BODY``, no honest body shrinks by more than this.
MAX_RATIO = 100

_CODINGS = {b"gzip": 31, b"x-gzip": 31, b"deflate": 15}
_INFLATER_SIZE = 48 << 10
# Compressed bytes that are inflated at a time.
_STEP = 1024
_OPENING = 64
_REQUEST = re.compile(
    rb"(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|TRACE|CONNECT)\s+(/|\*|https?://)"
)
_FORMS = (b"", b"application/x-www-form-urlencoded")
# Comments, other quotes and UTF-16: lenient decoders end the value elsewhere.
_LENIENT = b"/#'\0\xef\xfe\xff"
_OUTSIDE_STRING = re.compile(rb'[][{}"%s]' % _LENIENT)
_STRING_REST = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_NOT_BLANK = re.compile(rb"[^ \t\r\n]")


class Body:
    def __init__(
        self,
        coding: bytes,
        kind: bytes,
        wanted: bool,
        as_json: bool = True,
        on_piece: Callable[[bytes], None] | None = None,
    ) -> None:
        """Without `as_json`, a wanted body is sealed only if it opens an object."""
        self._as_json = as_json
        self._on_piece = on_piece
        self._is_form = kind.partition(b";")[0].strip().lower() in _FORMS
        coding = coding.lower()
        bits = _CODINGS.get(coding)
        if wanted and bits is None and coding not in (b"", b"identity"):
            raise Unreadable("a Content-Encoding other than gzip or deflate")
        # Even if the rules do not look at the body, Zeek will inflate it.
        self._inflater = zlib.decompressobj(bits) if bits else None
        #: None if it is not wanted, or too large.
        self.kept = bytearray() if wanted else None
        self._opening = b""
        self._received = self._decoded = 0
        self._credit = MAX_BODY
        self._scanned = self._depth = 0
        self._in_string = self._is_json = self._not_json = self._sealed = False

    @property
    def size(self) -> int:
        return len(self.kept or b"") + (_INFLATER_SIZE if self._inflater else 0)

    def add(self, data: bytes) -> None:
        if len(self._opening) < _OPENING:
            self._opening = (self._opening + data).lstrip()[:_OPENING]
            if _REQUEST.match(self._opening):
                # A server that leaves a body unread takes it for the next request.
                raise Unreadable("an HTTP body that begins like a request")
        if self._inflater is None:
            self._take(data)
            return
        for at in range(0, len(data), _STEP):
            self._take(self._inflate(data[at : at + _STEP]))

    def _take(self, data: bytes) -> None:
        if self._on_piece:
            self._on_piece(data)
        if self._sealed and _NOT_BLANK.search(data):
            raise Unreadable("more in an HTTP body after its JSON value")
        if self.kept is not None:
            self.kept += data
            if len(self.kept) > MAX_BODY:
                self.kept = None

    def _inflate(self, data: bytes) -> bytes:
        assert self._inflater
        self._received += len(data)
        # What shrank little earlier cannot be saved up for a bomb.
        self._credit = min(self._credit, MAX_BODY) + len(data) * MAX_RATIO
        room = max(MAX_BODY, self._received * MAX_RATIO) - self._decoded
        room = min(room, self._credit)
        try:
            data = self._inflater.decompress(data, room + 1)
        except zlib.error:
            raise Unreadable("an HTTP body that does not decompress") from None
        if len(data) > room:
            raise Unreadable("a decompression bomb")
        if self._inflater.unused_data:
            raise Unreadable("more in an HTTP body after its compressed data")
        self._decoded += len(data)
        self._credit -= len(data)
        return data

    def end(self) -> None:
        if self._inflater and self._received and not self._inflater.eof:
            raise Unreadable("an HTTP body whose compressed data is cut short")

    def seal(self) -> bytes | None:
        """Take the body if it holds a whole JSON value. Only blanks may follow.

        A server that decodes as it reads acts on the value at once, whether or not
        the client ever sends the rest of the message. So a body is also taken, for
        the judge to refuse, as soon as only a lenient decoder could find its end.
        """
        if self.kept is None or not self._json_is_whole(self.kept):
            return None
        whole, self.kept, self._sealed = bytes(self.kept), None, True
        return whole

    def _json_is_whole(self, text: bytearray) -> bool:
        if not self._is_json:
            if self._not_json:
                return False
            first = _NOT_BLANK.search(text, self._scanned)
            if first is None:
                self._scanned = len(text)
                return False
            if not self._as_json and first[0] != b"{":
                self._not_json = True
                return False
            if first[0] not in b"{[":
                self._not_json = self._is_form and first[0] not in _LENIENT
                return not self._not_json
            self._is_json = True
        at = self._scanned
        while at < len(text):
            if self._in_string:
                rest = _STRING_REST.match(text, at)
                assert rest
                at = rest.end()
                if text[at : at + 1] != b'"':
                    break
                at, self._in_string = at + 1, False
            elif mark := _OUTSIDE_STRING.search(text, at):
                at, self._in_string = mark.end(), mark[0] == b'"'
                self._depth += (mark[0] in b"{[") - (mark[0] in b"}]")
                if not self._depth or mark[0] in _LENIENT:
                    return True
            else:
                at = len(text)
        self._scanned = at
        return False
