"""A gRPC call, with one of its client's messages for as long as a rule may ask."""

import zlib
from typing import Final

from flowtap.model.rules import GRPC, Selector, ValueSource
from flowtap.monitor.gate.protocols import documents
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.documents import KEPT_BODY, MAX_BODY, Json
from flowtap.monitor.gate.protocols.findings import OverLimit, Unreadable, malformed
from flowtap.monitor.gate.protocols.http.body import WINDOWS
from flowtap.monitor.gate.protocols.http.request import HttpRequest
from flowtap.monitor.gate.protocols.http2 import protobuf
from flowtap.monitor.gate.protocols.http2.heads import Head
from flowtap.monitor.gate.protocols.requests import Missing, NeedsBody, Value

_PREFIX: Final = 5
_SOURCES: Final = {
    b"application/grpc": ValueSource.GRPC,
    b"application/grpc+proto": ValueSource.GRPC,
    b"application/grpc+json": ValueSource.JSON,
}


def is_call(head: Head) -> bool:
    media = head.headers.media.partition(b"+")[0]
    return head.method == b"POST" and media == b"application/grpc"


class Call(HttpRequest):
    def __init__(self, head: Head, meter: Meter) -> None:
        super().__init__(head.method, head.path, head.headers, head.size, meter)
        self.action, self.plain = GRPC, self.action
        self.head = head
        #: Nothing more of the message is awaited.
        self.is_whole = False
        #: A rule has wanted a value of the message.
        self.is_asked = False
        self._is_too_long = False
        self._growing = bytearray()
        # With its prefix.
        self._message: bytes | None = None

    def take(self, data: bytes) -> bytes:
        """Returns what belongs to later messages."""
        growing = self._growing
        growing += data
        if len(growing) < _PREFIX:
            return b""
        end = _PREFIX + int.from_bytes(growing[1:_PREFIX], "big")
        self._is_too_long = end - _PREFIX > MAX_BODY
        if len(growing) < end and not self._is_too_long:
            return b""
        self._message = None if self._is_too_long else bytes(growing[:end])
        self.end()
        return bytes(growing[end:])

    def end(self) -> None:
        self.is_whole, self._growing = True, bytearray()

    def is_followed(self) -> bool:
        """Whether the messages after this one need a verdict too."""
        return self.is_asked and not self._is_too_long

    def is_partial(self) -> bool:
        return not self.is_whole

    def is_settled(self) -> bool:
        return self.is_whole

    def size(self) -> int:
        return super().size() + len(self._growing) + len(self._message or b"")

    def shrink(self) -> None:
        super().shrink()
        if not self.is_asked:
            self.end()
        if len(self._message or b"") > KEPT_BODY:
            self._message = None

    def value(self, selector: Selector, pattern: str) -> Value:
        source = selector.source
        if source is ValueSource.HEADER or source is ValueSource.PATH:
            return super().value(selector, pattern)
        if source is not _SOURCES.get(self.head.headers.media):
            raise Missing(f"its Content-Type does not go with {selector}")
        self.is_asked = True
        message = self._content()
        self._meter.work(len(message) * documents.SECONDS_PER_BYTE)
        if source is ValueSource.JSON:
            return Json(message).value(selector.name)
        return protobuf.value(message, selector.name)

    def _content(self) -> bytes:
        if not self.is_whole:
            raise NeedsBody
        if self._is_too_long:
            raise _too_long()
        if self._message is None:
            raise Missing("it has no message, or that was not kept")
        if self.head.headers.coding not in (b"", b"identity") or self._message[0] > 1:
            raise malformed("a gRPC message in an unknown encoding")
        content = self._message[_PREFIX:]
        return self._inflated(content) if self._message[0] else content

    def _inflated(self, data: bytes) -> bytes:
        window = WINDOWS.get(self.head.headers.get(b"grpc-encoding") or b"")
        if window is None:
            raise Unreadable(
                "a grpc-encoding other than gzip or deflate; "
                "use one of those where a rule needs a value"
            )
        inflater = zlib.decompressobj(window)
        try:
            inflated = inflater.decompress(data, MAX_BODY + 1)
        except zlib.error:
            raise malformed("a gRPC message that does not decompress") from None
        if len(inflated) > MAX_BODY:
            raise _too_long()
        if inflater.unused_data or not inflater.eof:
            raise malformed("a gRPC message that does not end with its compressed data")
        return inflated


def _too_long() -> OverLimit:
    return OverLimit(
        f"the gRPC message is over {MAX_BODY} bytes, and a rule needs a value in it; "
        "send less at once, or bind a value in the metadata"
    )
