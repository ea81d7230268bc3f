"""Tell the judge of an HTTP connection's messages, before a server can act on them."""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

from flowtap.monitor.gate.protocols.findings import Unreadable
from flowtap.monitor.gate.protocols.http.body import Body
from flowtap.monitor.gate.protocols.http.framing import (
    TOKEN,
    UNTIL_CLOSE,
    Framer,
    Headers,
    body_length,
    only,
)
from flowtap.monitor.gate.protocols.http.request import HttpHead

MAX_PIPELINED = 100

_REQUEST_LINE = re.compile(rb"(%s) ([\x21-\x7e\x80-\xff]+) HTTP/1\.([01])" % TOKEN)
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) ([1-9][0-9][0-9])(?: [^\0\r]*)?")
_FRAMING = (b"content-length", b"transfer-encoding")
_SINGLE = (*_FRAMING, b"content-encoding", b"content-type", b"host", b"upgrade")


class Exchange:
    """Both directions. `heed` gets each verdict, and raises to stop at a denial."""

    def __init__(self, judged: Any, heed: Callable[[Any], None]) -> None:
        self.judged = judged
        self.heed = heed
        self.now = 0.0
        #: For each request that has no final response yet, whether it is a HEAD.
        self.unanswered: deque[bool] = deque()
        self._requests = _Requests(self)
        self._responses = _Responses(self)

    @property
    def size(self) -> int:
        return self._requests.size + self._responses.size

    def feed(self, from_client: bool, data: bytes, ended: bool, now: float) -> None:
        self.now = now
        if not from_client:
            self._responses.feed(data)
            return
        self._requests.feed(data)
        if ended and not self._requests.between_messages:
            # Many servers take the end of the stream for the end of the request.
            raise Unreadable("a FIN in the middle of an HTTP request")
        self._requests.pause()


class _Requests(Framer):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__()
        self._exchange = exchange
        self._line = (b"", b"", b"")
        self._content: Body | None = None
        self._judged = True

    @property
    def size(self) -> int:
        return super().size + (self._content.size if self._content else 0)

    def _begin(self, line: bytes) -> None:
        match = _REQUEST_LINE.fullmatch(line)
        if not match:
            what = "HTTP/2" if line.startswith(b"PRI * ") else "not an HTTP/1 request"
            raise Unreadable(f"a first line that is {what}")
        method, _, _ = self._line = match[1], match[2], match[3]
        # Zeek takes every prefix of the word for it.
        if b"CONNECT".startswith(method.upper()):
            raise Unreadable("an HTTP tunnel (CONNECT)")
        exchange = self._exchange
        if len(exchange.unanswered) >= MAX_PIPELINED:
            raise Unreadable(f"more than {MAX_PIPELINED} pipelined HTTP requests")
        exchange.unanswered.append(method == b"HEAD")

    def _head(self, headers: Headers) -> int:
        method, target, version = self._line
        self._line = (b"", b"", b"")
        found = only(headers, *_SINGLE)
        if b"upgrade" in found:
            raise Unreadable("an HTTP upgrade to another protocol")
        length = body_length(found, version) or 0
        exchange, head = self._exchange, HttpHead(method, target, headers)
        exchange.heed(exchange.judged.http_head(head, exchange.now))
        coding = found.get(b"content-encoding", b"")
        kind = found.get(b"content-type", b"")
        judged = exchange.judged
        self._content = Body(
            coding, kind, judged.wants_body, judged.wants_json, self._decoded
        )
        self._judged = False
        return length

    def _body(self, data: bytes) -> None:
        assert self._content
        self._content.add(data)

    def _decoded(self, data: bytes) -> None:
        exchange = self._exchange
        exchange.heed(exchange.judged.http_body(data, exchange.now))

    def _trailer(self) -> None:
        raise Unreadable("HTTP headers behind a request's body")

    def _end(self) -> None:
        assert self._content
        content, self._content = self._content, None
        content.end()
        self._judge(None if content.kept is None else bytes(content.kept))
        self._exchange.judged.http_whole()

    def pause(self) -> None:
        """No more has come for now, so judge what a server could already act on."""
        if self._content is None or self._judged:
            return
        if self._content.kept is None:
            self._judge(None)
        elif (whole := self._content.seal()) is not None:
            self._judge(whole)

    def _judge(self, body: bytes | None) -> None:
        if not self._judged:
            self._judged, exchange = True, self._exchange
            is_whole = self._content is None
            exchange.heed(exchange.judged.http_end(body, exchange.now, is_whole))


class _Responses(Framer):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__()
        self._exchange = exchange
        self._version, self._status = b"", 0

    def _begin(self, line: bytes) -> None:
        match = _STATUS_LINE.fullmatch(line)
        if not match:
            raise Unreadable("a first line that is not an HTTP/1 response")
        self._version, self._status = match[1], int(match[2])
        if self._status == 101:
            raise Unreadable("an HTTP upgrade to another protocol")

    def _head(self, headers: Headers) -> int:
        exchange, status = self._exchange, self._status
        length = body_length(only(headers, *_FRAMING), self._version)
        if exchange.unanswered:
            exchange.heed(exchange.judged.http_response(status, exchange.now))
            if status >= 200 and exchange.unanswered.popleft():
                return 0
        elif status < 400:
            # An error may come unasked, as when a server tires of an idle client.
            raise Unreadable("an HTTP response to no request")
        if status < 200 or status in (204, 304):
            return 0
        return UNTIL_CLOSE if length is None else length
