"""Cut an HTTP/1 stream into messages, accepting only what has a single reading."""

import abc
import re
from collections.abc import Callable

from flowtap.monitor.gate.protocols.findings import Unreadable

MAX_HEAD = 64 << 10
MAX_HEADERS = 200
#: The body ends with the connection.
UNTIL_CLOSE = 1 << 62
CHUNKED = -1

Headers = list[tuple[bytes, bytes]]

TOKEN = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_HEADER = re.compile(rb"(%s):([\t\x20-\x7e\x80-\xff]*)" % TOKEN)
_CHUNK = re.compile(rb"([0-9A-Fa-f]{1,15})(?:;%s(?:=%s)?)*" % (TOKEN, TOKEN))
_LENGTH = re.compile(rb"0|[1-9][0-9]{0,17}")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x0c\x0e-\x1f\x7f]|\r(?!\Z)")


def only(headers: Headers, *names: bytes) -> dict[bytes, bytes]:
    """The values of these headers, of which none may come twice."""
    found: dict[bytes, bytes] = {}
    for name, value in headers:
        lower = name.lower()
        # CGI and its heirs make no difference between the two.
        usual = lower.replace(b"_", b"-")
        if usual in names:
            if usual != lower:
                raise Unreadable(f"an HTTP header that resembles {usual.decode()}")
            if usual in found:
                raise Unreadable(f"the HTTP header {usual.decode()} more than once")
            found[usual] = value
    return found


def body_length(found: dict[bytes, bytes], minor_version: bytes) -> int | None:
    length, coding = found.get(b"content-length"), found.get(b"transfer-encoding")
    if coding is not None:
        if length is not None:
            raise Unreadable("both Content-Length and Transfer-Encoding")
        if coding.lower() != b"chunked" or minor_version == b"0":
            raise Unreadable("a Transfer-Encoding other than HTTP/1.1's chunked")
        return CHUNKED
    if length is None:
        return None
    if not _LENGTH.fullmatch(length):
        raise Unreadable("a malformed Content-Length")
    return int(length)


class Framer(abc.ABC):
    """One direction. Every line is checked as it ends, since servers act on lines."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._on_line: Callable[[bytes], None] = self._first_line
        self._headers: Headers = []
        self._head_size = 0
        self._remaining = 0
        self._chunked = False
        self.in_message = False

    @abc.abstractmethod
    def _begin(self, line: bytes) -> None: ...

    @abc.abstractmethod
    def _head(self, headers: Headers) -> int:
        """Return the length of the body."""

    def _body(self, data: bytes) -> None:  # noqa: B027
        pass

    def _trailer(self) -> None:  # noqa: B027
        pass

    def _end(self) -> None:  # noqa: B027
        pass

    @property
    def size(self) -> int:
        return len(self._partial) + self._head_size

    @property
    def between_messages(self) -> bool:
        return not self.in_message and not self._partial

    def feed(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            if self._remaining:
                piece = data[at : at + self._remaining]
                at += len(piece)
                self._remaining -= len(piece)
                self._body(piece)
                if not self._remaining and not self._chunked:
                    self._finish()
                continue
            end = data.find(b"\n", at) + 1
            if not end:
                self._keep(data[at:])
                return
            line, at = data[at:end], end
            if self._partial:
                line = bytes(self._partial) + line
                self._partial.clear()
            if line[-2:] != b"\r\n":
                self._keep(line[:-1])
                raise Unreadable("an HTTP line that ends without a carriage return")
            self._head_size += len(line)
            if self._head_size > MAX_HEAD:
                raise Unreadable(f"HTTP headers over {MAX_HEAD >> 10} KiB")
            self._on_line(line[:-2])

    def _keep(self, data: bytes) -> None:
        checked = max(len(self._partial) - 1, 0)
        self._partial += data
        if _CONTROL.search(self._partial, checked):
            if not self.in_message and self._partial[0] == 0x16:
                raise Unreadable("TLS where the rules expect plain HTTP")
            raise Unreadable("bytes that are not HTTP")
        if len(self._partial) + self._head_size > MAX_HEAD:
            raise Unreadable(f"HTTP headers over {MAX_HEAD >> 10} KiB")

    def _first_line(self, line: bytes) -> None:
        # Old clients end a body with a line break that they do not count.
        if line:
            self._begin(line)
            self.in_message, self._on_line = True, self._header

    def _header(self, line: bytes) -> None:
        if line:
            self._headers.append(_split_header(line))
            if len(self._headers) > MAX_HEADERS:
                raise Unreadable(f"more than {MAX_HEADERS} HTTP headers")
            return
        headers, self._headers, self._head_size = self._headers, [], 0
        length = self._head(headers)
        self._chunked = length == CHUNKED
        if self._chunked:
            self._on_line = self._chunk_size
        elif length:
            self._remaining = length
        else:
            self._finish()

    def _chunk_size(self, line: bytes) -> None:
        match = _CHUNK.fullmatch(line)
        if not match:
            raise Unreadable("a malformed HTTP chunk size")
        self._remaining, self._head_size = int(match[1], 16), 0
        self._on_line = self._chunk_end if self._remaining else self._after_chunks

    def _chunk_end(self, line: bytes) -> None:
        if line:
            raise Unreadable("an HTTP chunk that is longer than it says")
        self._on_line = self._chunk_size

    def _after_chunks(self, line: bytes) -> None:
        if line:
            _split_header(line)
            self._trailer()
        else:
            self._finish()

    def _finish(self) -> None:
        self.in_message, self._on_line, self._head_size = False, self._first_line, 0
        self._end()


def _split_header(line: bytes) -> tuple[bytes, bytes]:
    match = _HEADER.fullmatch(line)
    if not match:
        folded = line[:1] in b" \t"
        raise Unreadable(f"a {'folded' if folded else 'malformed'} HTTP header")
    return match[1], match[2].strip(b" \t")
