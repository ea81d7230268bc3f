"""One direction of a TCP connection, such that only one version of it ever passes."""

from bisect import bisect_left

from flowtap.monitor.gate.errors import Unanalysable

#: Beyond this the sender must wait, whatever window it is offered. Zeek gives up on
#: a connection at 10 MiB.
MAX_IN_FLIGHT = 8 << 20
#: So much may wait behind a hole. All of it is judged at once when that is filled.
MAX_AHEAD = 256 << 10
MAX_PIECES = 8192
_PIECE_OVERHEAD = 128


class Stream:
    """Keeps each byte until it is acknowledged. Positions count from the first byte.

    Segments beyond a hole may pass at once, so that the receiver's SACKs work. It
    cannot read them until the segment that fills the hole has passed too, and `add`
    returns them with that one.
    """

    def __init__(self, syn_seq: int) -> None:
        self.first_seq = syn_seq + 1
        self.acked = 0
        #: Up to here there is no hole.
        self.next = 0
        #: The furthest that the receiver has offered to take.
        self.edge = 0
        self.fin: int | None = None
        self._unacked = bytearray()
        self._starts: list[int] = []
        self._pieces: list[bytes] = []
        self._ahead = 0

    @property
    def size(self) -> int:
        return len(self._unacked) + self._ahead

    @property
    def ended(self) -> bool:
        return self.fin == self.next

    def position(self, seq: int) -> int:
        distance = (seq - self.first_seq - self.next + (1 << 31)) & 0xFFFFFFFF
        return self.next + distance - (1 << 31)

    def acknowledge(self, ack: int, window: int) -> None:
        upto = self.position(ack)
        if upto > self.next + self.ended:
            raise Unanalysable("a gap: bytes were acknowledged that the gate never saw")
        self.edge = max(self.edge, upto + window)
        upto = min(upto, self.next)
        if upto > self.acked:
            del self._unacked[: upto - self.acked]
            self.acked = upto

    def fits(self, start: int, end: int) -> bool:
        """Whether it is in the window, or is the one byte that probes a closed one."""
        if start > self.next and end > start and len(self._pieces) >= MAX_PIECES:
            return False
        return end <= min(self.edge + 1, self.acked + MAX_IN_FLIGHT)

    def is_premature(self, start: int, end: int) -> bool:
        return self.next < start < end and end > self.next + MAX_AHEAD

    def add(self, start: int, data: bytes, fin: bool = False) -> bytes:
        """Take a segment from `acked` or later. Return what is now in order."""
        end = start + len(data)
        if self.fin is not None and data and end > self.fin:
            raise Unanalysable("data after the end of the stream")
        if fin:
            furthest = self.next
            if self._pieces:
                furthest = self._starts[-1] + len(self._pieces[-1])
            if end < furthest or self.fin not in (None, end):
                raise Unanalysable("a FIN in the middle of the stream")
            self.fin = end
        if start < self.next:
            old = data[: self.next - start]
            at = start - self.acked
            _same(self._unacked[at : at + len(old)], old)
            start, data = self.next, data[len(old) :]
        if not data:
            return b""
        if self._pieces or start > self.next:
            self._insert(start, data)
            data = self._take_in_order()
        self._unacked += data
        self.next += len(data)
        return data

    def _insert(self, start: int, data: bytes) -> None:
        """Compare with the pieces that overlap, and keep what lies between them."""
        end, at = start + len(data), start
        index = max(bisect_left(self._starts, start) - 1, 0)
        while at < end:
            known = self._starts[index] if index < len(self._starts) else end
            if at < known:
                new = data[at - start : min(known, end) - start]
                self._starts.insert(index, at)
                self._pieces.insert(index, new)
                self._ahead += len(new) + _PIECE_OVERHEAD
                at += len(new)
            else:
                old = self._pieces[index][at - known : end - known]
                _same(old, data[at - start : at - start + len(old)])
                at += len(old)
            index += 1

    def _take_in_order(self) -> bytes:
        count, at = 0, self.next
        while count < len(self._starts) and self._starts[count] == at:
            at += len(self._pieces[count])
            count += 1
        data = b"".join(self._pieces[:count])
        del self._starts[:count], self._pieces[:count]
        self._ahead -= len(data) + count * _PIECE_OVERHEAD
        return data


def _same(old: bytes | bytearray, new: bytes) -> None:
    if old != new:
        raise Unanalysable("a retransmission with changed bytes")
