"""Read the fields of a binary message."""

from flowtap.monitor.gate.protocols.findings import Unreadable


class Fields:
    def __init__(self, data: bytes, order: str) -> None:
        """``order``: of an integer's bytes, "big" or "little"."""
        self._data = data
        self._is_big = order == "big"
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def skip(self, size: int) -> int:
        """Give where the skipped bytes start."""
        start = self._at
        self._at = start + size
        if self._at > len(self._data):
            raise Unreadable("a message is shorter than its fields")
        return start

    def take(self, size: int) -> bytes:
        start = self.skip(size)
        return self._data[start : self._at]

    def integer(self, size: int) -> int:
        data, start = self._data, self.skip(size)
        value = 0
        for index in range(size):
            at = start + index if self._is_big else start + size - 1 - index
            value = value << 8 | data[at]
        return value

    def counted(self, size: int) -> bytes:
        """Bytes after their length, which has ``size`` bytes."""
        return self.take(self.integer(size))

    def find(self, wanted: bytes, within: int) -> int:
        return self._data.find(wanted, self._at, self._at + within)

    def terminated(self) -> bytes:
        end = self._data.find(b"\0", self._at)
        if end < 0:
            raise Unreadable("a message ends within a name")
        return self.take(end + 1 - self._at)[:-1]

    def packed(self) -> int:
        """MySQL's length-encoded integer."""
        first = self.integer(1)
        if first < 0xFB:
            return first
        if first in (0xFB, 0xFF):
            raise Unreadable("a message has no length where one belongs")
        return self.integer(2 if first == 0xFC else 3 if first == 0xFD else 8)

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)
