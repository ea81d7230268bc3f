"""Follow a connection that its server has switched to WebSocket.

Messages are not judged. But a client's bytes must be frames, or it could send unread
requests through a proxy that has been fooled into a tunnel.
"""

from collections.abc import Iterable
from typing import Final

from flowtap.monitor.gate.protocols.findings import malformed
from flowtap.monitor.gate.protocols.reader import Event, Reader
from flowtap.monitor.gate.protocols.requests import Operation, Request

_OPCODES: Final = (0, 1, 2, 8, 9, 10)
_MASK_BYTES: Final = 4
_LONGEST_HEAD: Final = 14


class WebSocket(Reader):
    def __init__(self, offer: Operation) -> None:
        # The offer was allowed as a GET too, but this needs a rule of its own.
        operation = Operation(offer.action, offer.target)
        operation.quirks = offer.quirks
        self.upgrade = Request([operation], tentative=True)
        self.upgrade.is_observed = True
        self._head = b""
        self._payload_left = 0

    def size(self) -> int:
        return self.upgrade.operations[0].size()

    def under_way(self) -> list[Request]:
        return [self.upgrade]

    def feed(self, from_client: bool, data: bytes) -> Iterable[Event]:
        at = 0
        while from_client and at < len(data):
            if self._payload_left:
                skipped = min(self._payload_left, len(data) - at)
                self._payload_left -= skipped
                at += skipped
            else:
                at = self._read_head(data, at)
        return ()

    def _read_head(self, data: bytes, at: int) -> int:
        had = len(self._head)
        head = self._head = self._head + data[at : at + _LONGEST_HEAD]
        if head[0] & 0x0F not in _OPCODES or (len(head) > 1 and head[1] < 0x80):
            raise malformed("what is not a masked frame, after an upgrade to WebSocket")
        if len(head) < 2:
            return len(data)
        length = head[1] & 0x7F
        extra = 0 if length < 126 else 2 if length == 126 else 8
        size = 2 + extra + _MASK_BYTES
        if len(head) < size:
            return len(data)
        self._head = b""
        self._payload_left = (
            int.from_bytes(head[2 : 2 + extra], "big") if extra else length
        )
        return at + size - had
