"""MySQL's packets, and the messages that a client's make."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import Unreadable

# A packet of this length is continued by the next.
FULL: Final = 0xFFFFFF
# The first byte of a server's message.
OK: Final = 0x00
LOCAL_INFILE: Final = 0xFB
EOF: Final = 0xFE
ERROR: Final = 0xFF

# The capabilities that change what is on the wire. Without the first, an end is
# MariaDB's and has capabilities above bit 31.
IS_MYSQL: Final = 1
CONNECT_WITH_DB: Final = 1 << 3
COMPRESS: Final = 1 << 5
PROTOCOL_41: Final = 1 << 9
SSL: Final = 1 << 11
SECURE_CONNECTION: Final = 1 << 15
LONG_AUTH_DATA: Final = 1 << 21
DEPRECATE_EOF: Final = 1 << 24
OPTIONAL_METADATA: Final = 1 << 25
ZSTD: Final = 1 << 26
QUERY_ATTRIBUTES: Final = 1 << 27
CACHE_METADATA: Final = 1 << 36


def length_at(data: bytes, at: int) -> int:
    return data[at] | data[at + 1] << 8 | data[at + 2] << 16


def status_of_ok(data: bytes, at: int, end: int) -> int:
    at += 1
    # The numbers of changed rows and of the inserted one are length-encoded.
    for _ in range(2):
        first = data[at] if at < end else 0
        at += 1 if first < 0xFC else 3 if first == 0xFC else 4 if first == 0xFD else 9
    return status_at(data, at, end)


def status_at(data: bytes, at: int, end: int) -> int:
    if at + 2 > end:
        raise Unreadable("the server's answer is shorter than its fields")
    return data[at] | data[at + 1] << 8


class Message:
    def __init__(self, sequence: int, start: bytes, length: int) -> None:
        # Of its first packet.
        self.sequence = sequence
        # No more than the reader keeps.
        self.start = start
        self.length = length


class Packets:
    """Keeps only the start of each message, so blobs cost no memory."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._header = b""
        self._remaining = 0
        self._continues = False
        self._sequence = 0
        self._start = bytearray()
        # Of the message that is coming.
        self.length = 0

    def size(self) -> int:
        return len(self._start)

    def feed(self, data: bytes) -> list[Message]:
        messages: list[Message] = []
        at, size = 0, len(data)
        while at < size:
            if not self.length and not self._header and at + 4 <= size:
                length = length_at(data, at)
                end = at + 4 + length
                if end <= size and length <= self._keep:
                    messages.append(Message(data[at + 3], data[at + 4 : end], length))
                    at = end
                    continue
            at = self._piece(data, at)
            if not (self._header or self._remaining or self._continues):
                messages.append(
                    Message(self._sequence, bytes(self._start), self.length)
                )
                self._start.clear()
                self.length = 0
        return messages

    def _piece(self, data: bytes, at: int) -> int:
        if not self._remaining:
            needed = 4 - len(self._header)
            self._header += data[at : at + needed]
            at += needed
            if len(self._header) < 4:
                return at
            if not self._continues:
                self._sequence = self._header[3]
            self._remaining = length_at(self._header, 0)
            self._continues = self._remaining == FULL
            self.length += self._remaining
            self._header = b""
        taken = min(self._remaining, len(data) - at)
        self._start.extend(data[at : at + min(taken, self._keep - len(self._start))])
        self._remaining -= taken
        return at + taken
