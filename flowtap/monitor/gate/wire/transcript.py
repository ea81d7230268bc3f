"""Turn a stream back into frames, since Zeek reads packets."""

from typing import Final

from flowtap.monitor.gate.wire import craft
from flowtap.monitor.gate.wire.packet import ACK, FIN, PSH, RST, Packet

_LARGEST_PAYLOAD: Final = 60_000
# Zeek keeps what it has not seen acknowledged.
_ACK_AFTER: Final = 32 << 10


class Transcript:
    """It has the ends' own numbers, and the bytes once and in order, as judged."""

    def __init__(self, syn: Packet, answer: Packet) -> None:
        # All are by whether the client is the sender.
        self._heads = [answer, syn]
        self._next = [answer.next_seq, syn.next_seq]
        self._unacknowledged = [0, 0]
        self._fins = 0

    def _frame(self, from_client: bool, flags: int, payload: bytes = b"") -> bytes:
        seq, ack = self._next[from_client], self._next[not from_client]
        self._next[from_client] += len(payload) + (flags & FIN)
        self._unacknowledged[from_client] += len(payload)
        self._unacknowledged[not from_client] = 0
        head = self._heads[from_client]
        return craft.segment(head, seq, ack, flags, payload, summed=False)

    def ack(self, from_client: bool) -> list[bytes]:
        return [self._frame(from_client, ACK)]

    def reset(self, from_client: bool) -> list[bytes]:
        return [self._frame(from_client, RST)]

    def carry(self, from_client: bool, data: bytes) -> list[bytes]:
        """No bytes stand for a FIN."""
        frames = [
            self._frame(from_client, PSH | ACK, data[at : at + _LARGEST_PAYLOAD])
            for at in range(0, len(data), _LARGEST_PAYLOAD)
        ]
        if not data:
            self._fins += 1
            frames.append(self._frame(from_client, FIN | ACK))
        if self._unacknowledged[from_client] > _ACK_AFTER or self._fins == 2:
            frames += self.ack(not from_client)
        return frames
