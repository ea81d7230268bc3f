"""Read a port that speaks ``http``, in whichever version its connection comes to be."""

import itertools
from collections.abc import Iterable
from typing import Final

from flowtap.monitor.gate.protocols.budget import Meter
from flowtap.monitor.gate.protocols.http.exchange import Exchange
from flowtap.monitor.gate.protocols.http.websocket import WebSocket
from flowtap.monitor.gate.protocols.http2.session import Http2Session
from flowtap.monitor.gate.protocols.proxy import Opening
from flowtap.monitor.gate.protocols.reader import Edit, Event, Farewell, Reader
from flowtap.monitor.gate.protocols.requests import Request

# No server of HTTP/1 has this method.
_HTTP2: Final = b"PRI "


class Web(Reader):
    def __init__(self, meter: Meter, is_client: bool) -> None:
        """``is_client``: the protected port is, so it serves none of the requests."""
        self._meter, self._is_client = meter, is_client
        self._opening = Opening()
        # The client's first bytes, until they or the server's tell the version.
        self._start: bytes | None = b""
        self._first = Exchange(meter, is_client)
        # What takes over from HTTP/1.
        self._next: Reader | None = None

    def feed(self, from_client: bool, data: bytes) -> Iterable[Event]:
        if from_client and not self._opening.is_past:
            data = self._opening.feed(data)
        if self._start is not None and data:
            data = self._begin(self._start, from_client, data)
        first, later = self._first, self._next
        # A server may take an offer of h2c before it has the whole request.
        if later is not None and not (from_client and first.is_in_request()):
            return later.feed(from_client, data)
        events = first.feed(from_client, data)
        rest = first.rest
        if rest is None:
            return events
        first.rest = None
        if later is None:
            receipt, offer = first.switch()
            if offer is None:
                later = Http2Session(self._meter, self._is_client, receipt)
            else:
                later = socket = WebSocket(offer)
                events = [*events, socket.upgrade]
            self._next = later
        return itertools.chain(events, later.feed(from_client, rest))

    def _begin(self, start: bytes, from_client: bool, data: bytes) -> bytes:
        if from_client:
            data = start + data
            if (
                self._next is None
                and len(data) < len(_HTTP2)
                and _HTTP2.startswith(data)
            ):
                self._start = data
                return b""
            self._start = None
        # A server of HTTP/2 may speak first, and begins with a short frame's length.
        is_http2 = data.startswith(_HTTP2) if from_client else data[0] == 0
        if is_http2 and self._next is None and not self._first.has_heard():
            self._next = Http2Session(self._meter, self._is_client)
        return data

    def is_http2(self) -> bool:
        return self._next is not None and self._next.is_http2()

    def size(self) -> int:
        size = self._opening.size() + self._first.size()
        return size if self._next is None else size + self._next.size()

    def hang_up(self, from_client: bool) -> None:
        self._first.hang_up(from_client)
        if self._next is not None:
            self._next.hang_up(from_client)

    def under_way(self) -> list[Request]:
        later = [] if self._next is None else self._next.under_way()
        return self._first.under_way() + later

    def refusal(self, request: Request | None, text: str) -> bytes:
        return (self._next or self._first).refusal(request, text)

    def excise(self, text: str) -> bool:
        return self._next is not None and self._next.excise(text)

    def edit(self, from_client: bool, data: bytes) -> Edit:
        assert self._next is not None
        return self._next.edit(from_client, data)

    def farewell(self, request: Request | None, text: str) -> Farewell | None:
        return None if self._next is None else self._next.farewell(request, text)

    def close(self) -> None:
        self._first.close()
