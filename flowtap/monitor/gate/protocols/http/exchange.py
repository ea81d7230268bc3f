"""Give an HTTP/1 connection's requests, before a server can act on them."""

from collections.abc import Iterable, Iterator
from typing import Final

from flowtap.model.rules import WEBSOCKET
from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.findings import (
    UNREAD,
    Abandoned,
    Unreadable,
    malformed,
)
from flowtap.monitor.gate.protocols.http import refusals
from flowtap.monitor.gate.protocols.http.framing import Framer, Listener
from flowtap.monitor.gate.protocols.http.headers import Headers
from flowtap.monitor.gate.protocols.http.request import HttpRequest, unreadable
from flowtap.monitor.gate.protocols.http.responses import Responses
from flowtap.monitor.gate.protocols.reader import Event, Reader, Settlement
from flowtap.monitor.gate.protocols.requests import Operation, Request

MAX_PIPELINED: Final = 100


class _Requests(Listener):
    """Turns the parts of requests into events.

    A request is given once for each call that brings news of it. So one that comes
    whole is judged once, and a rule finds its body already there.
    """

    def __init__(self, responses: Responses, meter: Meter) -> None:
        self._responses = responses
        self._meter = meter
        self._method = self._target = b""
        # The number of the last request that offered an upgrade with no greeting.
        self._switching = -1
        self.events: list[Event] = []
        # From its first line until its end.
        self.is_open = False
        # From the end of its head. One with a problem has no operation.
        self.request: Request | None = None
        self.operation: HttpRequest | None = None
        self._has_news = False
        # The last request, if it offers WebSocket.
        self.offer: Operation | None = None

    def begin(self, method: bytes, target: bytes) -> None:
        responses = self._responses
        responses.expect(method == b"HEAD")
        self._method, self._target, self.is_open = method, target, True
        # Zeek takes every prefix of the word for it.
        if method[0] | 0x20 == ord("c") and b"CONNECT".startswith(method.upper()):
            raise Unreadable(f"an HTTP tunnel (CONNECT); {UNREAD}")
        if responses.asked - responses.answered > MAX_PIPELINED:
            raise Unreadable(
                f"more than {MAX_PIPELINED} pipelined HTTP requests; "
                "have the client wait for answers"
            )
        if self._switching >= responses.answered:
            raise malformed("a request behind an unanswered offer to upgrade")

    def head(self, headers: Headers, size: int) -> None:
        method, target, number = self._method, self._target, self._responses.asked - 1
        self._target = b""
        if headers.may_switch:
            self._switching = number
        try:
            operation = HttpRequest(method, target, headers, size, self._meter)
            self.operation, request = operation, Request([operation])
        except Unreadable as problem:
            request = unreadable(method, target, problem)
        request.receipt = number
        if headers.offer:
            is_socket = (
                self.operation is not None and self.operation.action == WEBSOCKET
            )
            self.offer = self.operation if is_socket else None
            self._responses.is_offered = is_socket or headers.offer == b"h2c"
        self.request, self._has_news = request, True

    def body(self, data: bytes) -> None:
        if self.operation is not None and self.operation.add(data):
            self._has_news = True

    def end(self) -> None:
        if self.operation is not None and self.operation.body is not None:
            self.operation.body.end()
            self._has_news = True
        self.tell()
        self.is_open, self.request, self.operation = False, None, None

    def tell(self) -> None:
        if self._has_news and self.request is not None:
            self._has_news = False
            self.events.append(self.request)
            # A server may answer a request as soon as it has its first line.
            if self._responses.answered == self._responses.asked:
                self.events.append(Settlement(self.request.receipt, False))


class Exchange(Reader):
    def __init__(self, meter: Meter, is_client: bool) -> None:
        """``is_client``: the protected port is, so it serves none of the requests."""
        self._is_client = is_client
        self._framer = Framer()
        self._responses = Responses()
        self._requests = _Requests(self._responses, meter)
        self._has_heard = False
        #: Set by `feed` to the sender's bytes that are of another protocol.
        self.rest: bytes | None = None

    def has_heard(self) -> bool:
        return self._has_heard

    def is_in_request(self) -> bool:
        return self._requests.is_open

    def switch(self) -> tuple[int, Operation | None]:
        """The receipt of the request that was upgraded, and its offer of WebSocket."""
        if self._framer.is_in_head():
            raise malformed("bytes behind an unanswered offer to upgrade")
        self._framer.is_last = True
        return self._responses.answered, self._requests.offer

    def feed(self, from_client: bool, data: bytes) -> Iterable[Event]:
        self._has_heard = self._has_heard or bool(data)
        if not from_client:
            return self._answers(data)
        requests = self._requests
        try:
            self.rest = self._framer.feed(data, requests)
        except Unreadable as problem:
            return _failing_after(requests.events, problem)
        requests.tell()
        events, requests.events = requests.events, []
        return events

    def _answers(self, data: bytes) -> Iterable[Event]:
        before = self._responses.answered
        self.rest = self._responses.feed(data)
        if self._is_client:
            return ()
        return [Settlement(n, False) for n in range(before, self._responses.answered)]

    def size(self) -> int:
        operation = self._requests.operation
        size = self._framer.size()
        return size if operation is None else size + operation.size()

    def hang_up(self, from_client: bool) -> None:
        """Many servers take the end of the stream for the end of the request."""
        if not from_client:
            return
        operation = self._requests.operation
        body = None if operation is None else operation.body
        if self._framer.is_in_head() or (body is not None and body.is_awaited()):
            text = (
                "a FIN in the middle of an HTTP request, before it could be judged; "
                "if the client gave up, nothing need be done"
            )
            responses = self._responses
            if self._requests.is_open and responses.answered == responses.asked:
                raise Abandoned(text)
            raise Unreadable(text)

    def under_way(self) -> list[Request]:
        request = self._requests.request
        return [] if request is None else [request]

    def refusal(self, request: Request | None, text: str) -> bytes:
        responses = self._responses
        if request is not None:
            number = request.receipt
        else:
            # Without a request line, the client may not speak HTTP at all.
            number = responses.asked - 1 if self._requests.is_open else None
        # Otherwise the client would take it for another answer, or a part of one.
        if number != responses.answered or responses.is_under_way:
            return b""
        return refusals.forbidden(text, responses.is_next_head())

    def close(self) -> None:
        self._responses.close()


def _failing_after(events: list[Event], problem: Unreadable) -> Iterator[Event]:
    yield from events
    raise problem
