"""Cut one direction of an HTTP/2 connection into pieces of frames, and write frames."""

from typing import Final

import hpack

from flowtap.monitor.gate.protocols.findings import malformed

DATA: Final = 0
HEADERS: Final = 1
RESET: Final = 3
SETTINGS: Final = 4
PUSH_PROMISE: Final = 5
GOAWAY: Final = 7
WINDOW_UPDATE: Final = 8
CONTINUATION: Final = 9

END_STREAM: Final = 0x01
END_HEADERS: Final = 0x04
PADDED: Final = 0x08
PRIORITY: Final = 0x20

NO_ERROR: Final = 0
CANCEL: Final = 8

HEAD: Final = 9
_HEADER_BLOCKS: Final = (HEADERS, PUSH_PROMISE, CONTINUATION)


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    length = len(payload).to_bytes(3, "big")
    return length + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload


def table_size(size: int) -> bytes:
    """What begins a block of headers, to give the table that size."""
    encoded = hpack.hpack.encode_integer(size, 5)
    encoded[0] |= 0x20
    return bytes(encoded)


class Frames:
    """After `cut`, its attributes describe the piece, if ``has_piece``.

    A frame ends before its padding, since a server may act on it by then.
    """

    def __init__(self, sender: str) -> None:
        self._sender = sender
        self._head = b""
        self._left = self._padding = 0
        self._is_inside = self._lacks_pad_length = False
        # The stream whose block of headers must go on in the next frame.
        self._continued = 0
        self.count = 0
        self.has_piece = self.is_last = False
        self.kind = self.flags = self.stream = self.start = self.end = 0

    def is_between_frames(self) -> bool:
        return not (self._head or self._is_inside or self._padding or self._continued)

    def ends_stream(self) -> bool:
        is_message = self.kind == DATA or self.kind == HEADERS
        return self.kind == RESET or (is_message and bool(self.flags & END_STREAM))

    def cut(self, data: bytes, at: int) -> int:
        """Returns where to go on."""
        self.has_piece = False
        if not self._is_inside:
            if self._padding:
                skipped = min(self._padding, len(data) - at)
                self._padding -= skipped
                return at + skipped
            end = at + HEAD - len(self._head)
            head = self._head + data[at:end]
            if len(head) < HEAD:
                self._head = head
                return len(data)
            self._head, at = b"", end
            self._begin(head)
        if self._lacks_pad_length:
            if at == len(data):
                return at
            self._lacks_pad_length, self._padding = False, data[at]
            self._left -= 1 + self._padding
            at += 1
            if self._left < 0:
                raise malformed("an HTTP/2 frame with too much padding", self._sender)
        self.start, self.end = at, min(at + self._left, len(data))
        self._left -= self.end - at
        self.is_last = self._left == 0
        self._is_inside = not self.is_last
        self.has_piece = self.is_last or self.end > at
        return self.end

    def _begin(self, head: bytes) -> None:
        self._left = head[0] << 16 | head[1] << 8 | head[2]
        kind = self.kind = head[3]
        self.flags = head[4]
        self.stream = (head[5] & 0x7F) << 24 | head[6] << 16 | head[7] << 8 | head[8]
        if self.count == 0 and kind != SETTINGS:
            raise malformed("HTTP/2 that does not begin with SETTINGS", self._sender)
        self.count += 1
        if (self.stream if kind == CONTINUATION else 0) != self._continued or (
            kind in _HEADER_BLOCKS and not self.stream
        ):
            raise malformed("an HTTP/2 frame that is out of place", self._sender)
        if kind in _HEADER_BLOCKS:
            self._continued = 0 if self.flags & END_HEADERS else self.stream
        self._is_inside = True
        self._lacks_pad_length = kind <= HEADERS and bool(self.flags & PADDED)
        if self._lacks_pad_length and not self._left:
            raise malformed("an HTTP/2 frame with too much padding", self._sender)
