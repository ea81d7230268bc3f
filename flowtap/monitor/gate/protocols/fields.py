"""Read the fields of a binary message."""

from typing import Literal

from flowtap.monitor.gate.protocols.findings import Unreadable


class Fields:
    def __init__(self, data: bytes, order: Literal["big", "little"]) -> None:
        self._data = data
        self._order = order
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        if self._at > len(self._data):
            raise Unreadable("a message is shorter than its fields")
        return self._data[start : self._at]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), self._order)

    def counted(self, size: int) -> bytes:
        """Bytes after their length, which has ``size`` bytes."""
        return self.take(self.integer(size))

    def terminated(self) -> bytes:
        end = self._data.find(b"\0", self._at)
        if end < 0:
            raise Unreadable("a message ends within a name")
        return self.take(end + 1 - self._at)[:-1]

    def packed(self) -> int:
        """MySQL's length-encoded integer."""
        first = self.integer(1)
        if first in (0xFB, 0xFF):
            raise Unreadable("a message has no length where one belongs")
        return (
            self.integer({0xFC: 2, 0xFD: 3, 0xFE: 8}[first]) if first > 0xFB else first
        )

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)
