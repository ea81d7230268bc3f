"""One request of an HTTP/2 connection, from its headers to its answer's end."""

import sys
from collections.abc import Iterator

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import Unreadable, malformed
from flowtap.monitor.gate.protocols.http.request import HttpRequest, unreadable
from flowtap.monitor.gate.protocols.http2 import grpc
from flowtap.monitor.gate.protocols.http2.heads import Head
from flowtap.monitor.gate.protocols.requests import Request


class Stream:
    def __init__(self, head: Head, has_body: bool, receipt: int, meter: Meter) -> None:
        self._meter = meter
        self.receipt = receipt
        self.is_head = head.method == b"HEAD"
        self.is_call = grpc.is_call(head)
        #: Whether the client may send more.
        self.is_open = True
        #: Which piece of the client's bytes closed it.
        self.ended_in = sys.maxsize
        self.has_answer_begun = self.is_settled = self.is_finished = False
        #: It has been cut out of its connection.
        self.is_denied = False
        #: What its reader has counted of it.
        self.held = 0
        self._has_length = head.headers.get(b"content-length") is not None
        self._left = head.headers.length
        head.headers.has_body = has_body and not self.is_call
        self._operation: HttpRequest | None = None
        self._call: grpc.Call | None = None
        try:
            if self.is_call:
                self._operation = self._call = grpc.Call(head, meter)
            else:
                self._operation = HttpRequest(
                    head.method, head.path, head.headers, head.size, meter
                )
            self.request = Request([self._operation])
        except Unreadable as problem:
            self.request = unreadable(head.method, head.path, problem)
        self.request.receipt = receipt
        #: What the judge has yet to hear of.
        self.news: Request | None = self.request
        self._end_if_full()

    def size(self) -> int:
        size = 512 if self._operation is None else self._operation.size()
        later = self._call
        return (
            size if later is None or later is self._operation else size + later.size()
        )

    def is_awaited(self) -> bool:
        """Whether a server could act on a part of a body that a rule still needs."""
        body = None if self._operation is None else self._operation.body
        return self.is_open and body is not None and body.is_awaited()

    def under_way(self) -> Request:
        if self._operation is None or self._operation.is_partial():
            return self.request
        return Request([self._operation], tentative=True)

    def count(self, size: int) -> None:
        self._left -= size
        if self._has_length and self._left < 0:
            raise _wrong_length()

    def add(self, data: bytes) -> None:
        """For a request that is no gRPC call."""
        operation = self._operation
        if operation is not None and operation.add(data):
            self.news = self.request
        self._end_if_full()

    def _end_if_full(self) -> None:
        """A server that counts the bytes need not wait for the stream's end."""
        if self._has_length and not self._left:
            self._end_body()

    def _end_body(self) -> None:
        body = None if self._operation is None else self._operation.body
        if body is not None and not body.is_whole:
            body.end()
            self.news = self.request

    def abandon(self) -> None:
        if self._operation is not None and self._operation.body is not None:
            self._operation.body.is_abandoned = True

    def messages(self, data: bytes, judges_all: bool) -> Iterator[Request]:
        """Where a rule needs a value of the first message, it needs one of each."""
        call = self._call
        while call is not None and data and not self.is_denied:
            if call.is_whole:
                if not (judges_all and call.is_followed()):
                    return
                call = self._call = grpc.Call(call.head, self._meter)
            data = call.take(data)
            if call.is_whole:
                request = self.request if call is self._operation else Request([call])
                request.is_observed = request.is_observed or request is not self.request
                self.news = None
                yield request

    def end(self, piece: int) -> None:
        self.is_open, self.ended_in = False, piece
        if self._has_length and self._left:
            raise _wrong_length()
        operation, call = self._operation, self._call
        if call is not None and call is operation and not call.is_whole:
            call.end()
            self.news = self.request
        self._end_body()


def _wrong_length() -> Unreadable:
    return malformed("an HTTP/2 body that is not as long as its content-length")
