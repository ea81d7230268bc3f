"""Cut one direction of a connection into messages, and keep only those that matter."""

from typing import Final

from flowtap.monitor.gate.protocols.findings import malformed

#: The kind of the messages before the login, which have none.
OPENING: Final = 0
_LONGEST_OPENING: Final = 10_000


class Messages:
    """After `cut`, its attributes describe a message, if ``is_whole``."""

    def __init__(self, sender: str, wanted: bytes, most: int) -> None:
        """Of the ``wanted`` kinds, the first ``most`` bytes are kept."""
        self._sender, self._most = sender, most
        self._wanted = [kind in wanted for kind in range(256)]
        self._head = b""
        self._left = -1
        self._growing = bytearray()
        self.is_opening = self.is_whole = False
        self.kind = self.length = 0
        self.body = b""

    def size(self) -> int:
        return len(self._growing)

    def cut(self, data: bytes, at: int) -> int:
        """Returns where to go on."""
        self.is_whole = False
        if self._left < 0:
            at = self._begin(data, at)
            if self._left < 0:
                return at
        end = min(at + self._left, len(data))
        self._left -= end - at
        self.is_whole = self._left == 0
        if self._wanted[self.kind]:
            piece = data[at : min(end, at + self._most - len(self._growing))]
            if self._growing or not self.is_whole:
                self._growing += piece
            if self._growing and self.is_whole:
                piece, self._growing = bytes(self._growing), bytearray()
            self.body = piece
        if self.is_whole:
            self._left = -1
        return end

    def _begin(self, data: bytes, at: int) -> int:
        size = 4 if self.is_opening else 5
        head, start, end = data, at, at + size - len(self._head)
        if self._head or end > len(data):
            head, start = self._head + data[at:end], 0
            self._head = head if len(head) < size else b""
            if self._head:
                return len(data)
        self.kind = OPENING if self.is_opening else head[start]
        length = 0
        for index in range(start + size - 4, start + size):
            length = length << 8 | head[index]
        if not 4 <= length <= (_LONGEST_OPENING if self.is_opening else 1 << 30):
            raise malformed("what is not PostgreSQL's plain protocol", self._sender)
        self._left = self.length = length - 4
        return end
