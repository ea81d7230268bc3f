"""Cut one direction of a MySQL connection into messages."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

# A packet of this length is continued by the next.
FULL = 0xFFFFFF


class Can(enum.IntEnum):
    """The capabilities that change what is on the wire."""

    # Without it, an end is MariaDB's and has capabilities above bit 31.
    MYSQL = 1
    CONNECT_WITH_DB = 1 << 3
    COMPRESS = 1 << 5
    PROTOCOL_41 = 1 << 9
    SSL = 1 << 11
    SECURE_CONNECTION = 1 << 15
    LONG_AUTH_DATA = 1 << 21
    DEPRECATE_EOF = 1 << 24
    OPTIONAL_METADATA = 1 << 25
    ZSTD = 1 << 26
    QUERY_ATTRIBUTES = 1 << 27
    CACHE_METADATA = 1 << 36


class Message(NamedTuple):
    # Of its first packet.
    sequence: int
    # No more than the reader keeps.
    start: bytes
    length: int


class Packets:
    """Keeps only the start of each message, so rows and blobs cost no memory."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._header = b""
        self._remaining = 0
        self._continues = False
        self._sequence = 0
        # Of the message that is coming.
        self.start = bytearray()
        self.length = 0

    def feed(self, data: bytes) -> Iterator[Message]:
        at = 0
        while at < len(data):
            if not self._remaining:
                needed = 4 - len(self._header)
                self._header += data[at : at + needed]
                at += needed
                if len(self._header) < 4:
                    return
                if not self._continues:
                    self._sequence = self._header[3]
                self._remaining = int.from_bytes(self._header[:3], "little")
                self._continues = self._remaining == FULL
                self.length += self._remaining
                self._header = b""
            taken = min(self._remaining, len(data) - at)
            self.start += data[at : at + min(taken, self._keep - len(self.start))]
            at += taken
            self._remaining -= taken
            if not (self._remaining or self._continues):
                message = Message(self._sequence, bytes(self.start), self.length)
                self.start.clear()
                self.length = 0
                yield message
