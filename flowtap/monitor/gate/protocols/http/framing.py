"""Cut a client's stream into requests, accepting only what has a single reading.

llhttp parses the headers and the framing of bodies, and says where a message ends.
But it knows only a fixed list of methods, takes other protocols' request lines, and
tells no offsets. So the request line is read here and llhttp is shown a constant
one, and it is never given bytes past the point where a message could end.
"""

import re
from typing import Any, Final

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from flowtap.monitor.gate.protocols.findings import UNREAD, Unreadable, malformed
from flowtap.monitor.gate.protocols.http.headers import Headers
from flowtap.monitor.gate.protocols.http.refusals import unparsed

MAX_HEAD: Final = 64 << 10

_TOKEN: Final = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_REQUEST_LINE: Final = re.compile(
    rb"(%b) ([\x21-\x7e\x80-\xff]+) HTTP/1\.[01]\r\n" % _TOKEN
).match
_STAND_IN: Final = b"PUT / HTTP/1.1\r\n"
# A quoted extension is safe while it has no line break, and no escape to hide its end.
_CHUNK_LINE: Final = re.compile(
    rb'([0-9A-Fa-f]{1,15})(?:;%b(?:=(?:%b|"[ !#-\[\]-~]*"))?)*\r\n' % (_TOKEN, _TOKEN)
).fullmatch
_CONTROL: Final = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\r[^\n]").search

# What the next byte belongs to.
_LINE: Final = 0
_HEADERS: Final = 1
_DATA: Final = 2
_CHUNK_SIZE: Final = 3
_CHUNK_END: Final = 4
_LAST_LINE: Final = 5


class Listener:
    """Hears of each part of a request. To refuse it, it raises ``Unreadable``."""

    def begin(self, method: bytes, target: bytes) -> None:
        raise NotImplementedError

    def head(self, headers: Headers, size: int) -> None:
        raise NotImplementedError

    def body(self, data: bytes) -> None:
        raise NotImplementedError

    def end(self) -> None:
        raise NotImplementedError


class _Parsed:
    """What llhttp has reported."""

    def __init__(self) -> None:
        self.fields: list[bytes] = []
        self.has_head = self.has_ended = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.fields.append(name)
        self.fields.append(value)

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_message_complete(self) -> None:
        self.has_ended = True


class Framer:
    """Every line is checked as it ends, since servers act on lines."""

    def __init__(self) -> None:
        self._parsed = _Parsed()
        parser = HttpRequestParser(self._parsed)
        # A server may read on after ``Connection: close``, so we must.
        parser.set_dangerous_leniencies(lenient_keep_alive=True)
        self._feed: Any = parser.feed_data
        self._state = _LINE
        self._partial: bytearray | None = None
        self._head_size = self._remaining = 0
        self._is_http_1_0 = self._is_chunked = False
        # Another protocol follows the present request.
        self.is_last = False

    def size(self) -> int:
        size = self._head_size + 48 * len(self._parsed.fields)
        return size if self._partial is None else size + len(self._partial)

    def is_in_head(self) -> bool:
        return self._state == _HEADERS or (
            self._state == _LINE and self._partial is not None
        )

    def feed(self, data: bytes, listener: Listener) -> bytes | None:
        """Returns what follows the last request, once that has ended."""
        at = 0
        while at < len(data):
            if self._state == _LINE:
                if self.is_last:
                    break
                at = self._request(data, at, listener)
            elif self._state == _DATA:
                at = self._data(data, at, listener)
            elif self._state == _HEADERS:
                end = data.find(b"\n", at) + 1 or len(data)
                self._headers(data[at:end], end - at, listener)
                at = end
            else:
                at = self._chunk_line(data, at, listener)
        return data[at:] if self.is_last and self._state == _LINE else None

    def _request(self, data: bytes, at: int, listener: Listener) -> int:
        line = _REQUEST_LINE(data, at) if self._partial is None else None
        if line is not None:
            start: int = line.end()
            size = start - at
        else:
            start = data.find(b"\n", at) + 1 or len(data)
            text = self._gathered(data[at:start])
            # Old clients end a body with a line break that they do not count.
            if text is None or text == b"\r\n":
                return start
            line, size = _REQUEST_LINE(text), len(text)
            if line is None:
                raise _not_a_request(text)
        target: bytes = line[2]
        method: bytes = line[1]
        whole: bytes = line.string
        self._is_http_1_0 = whole[line.end() - 3] == ord("0")
        listener.begin(method, target)
        blank = data.find(b"\r\n\r\n", max(at, start - 2))
        end = start if blank < 0 or start - at < 2 else blank + 4
        self._state = _HEADERS
        self._headers(_STAND_IN + data[start:end], size + end - start, listener)
        return end

    def _headers(self, piece: bytes, size: int, listener: Listener) -> None:
        self._head_size += size
        if self._head_size > MAX_HEAD:
            raise too_long()
        parsed = self._parsed
        has_paused = self._parse(piece)
        if not parsed.has_head:
            return
        headers = Headers(parsed.fields, self._is_http_1_0)
        size, self._head_size = self._head_size, 0
        self._is_chunked, self._remaining = headers.is_chunked, headers.length
        if has_paused and headers.has_body:
            # llhttp takes an offer to upgrade for the end. A server that declines
            # the offer reads the body.
            parsed.fields, parsed.has_ended = [], False
            length = b"Content-Length: %d" % headers.length
            framing = b"Transfer-Encoding: chunked" if headers.is_chunked else length
            self._parse(_STAND_IN + framing + b"\r\n\r\n")
        parsed.fields, parsed.has_head = [], False
        listener.head(headers, size)
        if headers.has_body:
            self._advance(_CHUNK_SIZE if headers.is_chunked else _DATA, listener)
        else:
            self._advance(_LINE, listener)

    def _data(self, data: bytes, at: int, listener: Listener) -> int:
        size = min(self._remaining, len(data) - at)
        piece = data if size == len(data) else data[at : at + size]
        self._parse(piece)
        listener.body(piece)
        self._remaining -= size
        if not self._remaining:
            self._advance(_CHUNK_END if self._is_chunked else _LINE, listener)
        return at + size

    def _chunk_line(self, data: bytes, at: int, listener: Listener) -> int:
        end = data.find(b"\n", at) + 1 or len(data)
        piece = data[at:end]
        if self._state == _LAST_LINE and piece.strip(b"\r\n"):
            # Some servers add trailers to the headers that we have judged.
            raise malformed("HTTP headers behind a request's body")
        self._parse(piece)
        line = self._gathered(piece)
        if line is None:
            return end
        if self._state != _CHUNK_SIZE:
            self._advance(_CHUNK_SIZE if self._state == _CHUNK_END else _LINE, listener)
            return end
        chunk = _CHUNK_LINE(line)
        if chunk is None:
            raise malformed("a malformed HTTP chunk size")
        self._remaining = int(chunk[1], 16)
        self._advance(_DATA if self._remaining else _LAST_LINE, listener)
        return end

    def _gathered(self, piece: bytes) -> bytes | None:
        """The line that this piece completes, if it does."""
        partial, is_last = self._partial, piece.endswith(b"\n")
        if len(piece) + (0 if partial is None else len(partial)) > MAX_HEAD:
            raise too_long()
        if partial is None:
            if is_last:
                return piece
            partial = self._partial = bytearray()
        partial += piece
        if is_last:
            self._partial = None
            return bytes(partial)
        if _CONTROL(partial, max(len(partial) - len(piece) - 1, 0)):
            raise _not_a_request(bytes(partial))
        return None

    def _parse(self, piece: bytes) -> bool:
        """True if llhttp has stopped at an offer to upgrade."""
        try:
            self._feed(piece)
        except HttpParserUpgrade:
            return True
        except HttpParserError as error:
            raise unparsed(error, "client") from None
        return False

    def _advance(self, state: int, listener: Listener) -> None:
        if self._parsed.has_ended != (state == _LINE):
            raise malformed("an HTTP request whose end parsers disagree on")
        self._state, self._parsed.has_ended = state, False
        if state == _LINE:
            listener.end()


def too_long() -> Unreadable:
    return Unreadable(
        f"HTTP headers over {MAX_HEAD >> 10} KiB; send that data in a body, or {UNREAD}"
    )


def _not_a_request(line: bytes) -> Unreadable:
    if line.startswith(b"\x16"):
        return Unreadable(
            "TLS where the rules expect plain HTTP; "
            f"give its service a tls_key, or {UNREAD}"
        )
    if line.startswith(b"PRI * "):
        return malformed("HTTP/2 on a connection that the server has not upgraded")
    if _CONTROL(line):
        return malformed("bytes that are not HTTP")
    if not line.endswith(b"\r\n"):
        return malformed("an HTTP line that ends without a carriage return")
    return malformed("a first line that is not an HTTP/1 request")
