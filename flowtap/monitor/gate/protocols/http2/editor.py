"""Cut denied streams out of what a client sends, while its other streams go on.

The server then misses blocks of headers that have changed the client's table. So from
the first denial on, every block is encoded anew, against a table of our own.
"""

from typing import Final

import hpack

from flowtap.monitor.gate.protocols.findings import OverLimit
from flowtap.monitor.gate.protocols.http2 import frames as f
from flowtap.monitor.gate.protocols.http2.compression import FIRST_TABLE, Field
from flowtap.monitor.gate.protocols.http2.frames import frame

_LEAST_FRAME: Final = 16384
_REMEMBERED: Final = 4096
_MOST_GROWTH: Final = 64 << 10
_EMPTY_TABLE: Final = b"\x20"


class Opening:
    """A request's headers, none of which the server has been given."""

    def __init__(self, fields: list[Field], has_body: bool, left: int) -> None:
        self.fields, self.has_body = fields, has_body
        #: How many of the last bytes begin with its frame. 0 if it began before them.
        self.left = left


class Editor:
    def __init__(self) -> None:
        #: What the client is to be sent, between two of the server's frames.
        self.owed = b""
        self._denied: dict[int, None] = {}
        self._encoder: hpack.Encoder | None = None
        # Of the frame that is under way.
        self._head = b""
        self._left = self._kind = self._flags = self._stream = 0
        self._is_kept = False

    def size(self) -> int:
        return 5 * FIRST_TABLE + 64 * len(self._denied) + len(self.owed)

    def deny(self, number: int, notice: bytes) -> None:
        self._denied[number] = None
        self.owed += notice
        if len(self._denied) > _REMEMBERED:
            del self._denied[next(iter(self._denied))]

    def edit(self, data: bytes, openings: dict[int, Opening], room: int) -> bytes:
        """Removes the openings that it has dealt with.

        ``room`` is the size of the client's table, which the server therefore allows.
        """
        pieces: list[bytes] = []
        at = credit = 0
        while at < len(data):
            if len(self._head) < f.HEAD:
                end = at + f.HEAD - len(self._head)
                self._head, at = self._head + data[at:end], min(end, len(data))
                if len(self._head) < f.HEAD:
                    break
                self._begin()
                if self._is_kept:
                    pieces.append(self._head)
                elif self._kind == f.DATA:
                    credit += self._left
            end = min(at + self._left, len(data))
            if self._is_kept:
                pieces.append(data[at:end])
            self._left, at = self._left - (end - at), end
            if not self._left:
                self._head = b""
                if self._is_block() and self._flags & f.END_HEADERS:
                    pieces.append(self._headers(openings.pop(self._stream), room))
        if credit:
            # The server never sees these bytes, and so would not give them back.
            self.owed += frame(f.WINDOW_UPDATE, 0, 0, credit.to_bytes(4, "big"))
        edited = b"".join(pieces)
        if len(edited) > len(data) + _MOST_GROWTH:
            raise OverLimit("HTTP/2 headers that grow too much after a denied request")
        return edited

    def _begin(self) -> None:
        head = self._head
        self._left = int.from_bytes(head[:3], "big")
        self._kind, self._flags = head[3], head[4]
        self._stream = int.from_bytes(head[5:], "big") & 0x7FFF_FFFF
        self._is_kept = not self._is_block() and self._stream not in self._denied

    def _is_block(self) -> bool:
        return self._kind == f.HEADERS or self._kind == f.CONTINUATION

    def _headers(self, opening: Opening, room: int) -> bytes:
        if self._stream in self._denied:
            return b""
        block, encoder = b"", self._encoder
        if encoder is None:
            block, encoder = _EMPTY_TABLE, hpack.Encoder()
            self._encoder = encoder
            encoder.header_table_size = min(room, FIRST_TABLE)
            # The library tells only of a size that differs from the first.
            block += f.table_size(FIRST_TABLE) if room >= FIRST_TABLE else b""
        elif encoder.header_table_size != min(room, FIRST_TABLE):
            encoder.header_table_size = min(room, FIRST_TABLE)
        fields = [(x.name, x.value, not x.is_in_table) for x in opening.fields]
        block += encoder.encode(fields, huffman=False)
        frames = []
        kind, flags = f.HEADERS, 0 if opening.has_body else f.END_STREAM
        for at in range(0, len(block), _LEAST_FRAME):
            flags |= f.END_HEADERS if at + _LEAST_FRAME >= len(block) else 0
            frames.append(
                frame(kind, flags, self._stream, block[at : at + _LEAST_FRAME])
            )
            kind, flags = f.CONTINUATION, 0
        return b"".join(frames)
