"""Collect and read a ClientHello."""

import re
from typing import Final

from flowtap.monitor.gate.protocols.fields import Fields
from flowtap.monitor.gate.protocols.findings import malformed

HANDSHAKE: Final = 22
HEAD: Final = 5
_LONGEST: Final = 64 << 10
_NAME: Final = re.compile(rb"(?:[\w-]{1,63}\.)*[\w-]{1,63}").fullmatch
_SERVER_NAME: Final = 0
_PROTOCOLS: Final = 16
_VERSIONS: Final = 43


class Hello:
    def __init__(self, message: bytes) -> None:
        #: In lower case, or empty if it names no server.
        self.name = ""
        self.protocols: list[bytes] = []
        self.offers_1_3 = False
        fields = Fields(message, "big")
        fields.skip(38)
        for size in (1, 2, 1):
            fields.counted(size)
        extensions = Fields(fields.counted(2) if fields else b"", "big")
        seen: set[int] = set()
        while extensions:
            kind = extensions.integer(2)
            if kind in seen:
                raise malformed("a ClientHello that has an extension twice")
            seen.add(kind)
            self._extension(kind, Fields(extensions.counted(2), "big"))

    def _extension(self, kind: int, fields: Fields) -> None:
        if kind == _SERVER_NAME:
            fields.skip(3)
            name = fields.counted(2).removesuffix(b".")
            if fields or len(name) > 253 or not _NAME(name):
                raise malformed("a ClientHello that does not name one plain host")
            self.name = name.decode().lower()
        elif kind == _PROTOCOLS:
            fields.skip(2)
            while fields:
                self.protocols.append(fields.counted(1))
        elif kind == _VERSIONS:
            fields.skip(1)
            while fields:
                self.offers_1_3 |= fields.integer(2) == 0x0304


class Hellos:
    """A hello may be cut into any number of records."""

    def __init__(self) -> None:
        self._records = bytearray()
        self._message = bytearray()
        self._is_first = True

    def size(self) -> int:
        return len(self._records) + len(self._message)

    def feed(self, data: bytes) -> None:
        self._records += data

    def next(self) -> Hello | None:
        """Records of other kinds are passed over, but may not come first."""
        records, message = self._records, self._message
        while records:
            is_handshake = records[0] == HANDSHAKE
            if not is_handshake and (self._is_first or message):
                raise malformed("what is not TLS")
            end = HEAD + int.from_bytes(records[3:HEAD], "big")
            if len(records) < end:
                return None
            if is_handshake:
                message += records[HEAD:end]
            del records[:end]
            size = 4 + int.from_bytes(message[1:4], "big")
            if message and (message[0] != 1 or not len(message) <= size <= _LONGEST):
                raise malformed("a TLS handshake that is no single ClientHello")
            if len(message) == size:
                self._is_first, self._message = False, bytearray()
                return Hello(bytes(message))
        return None
