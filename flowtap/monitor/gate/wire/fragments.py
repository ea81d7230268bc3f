"""Reassemble the IP fragments of one tag, which Linux would mix with other tags'."""

from dataclasses import dataclass, field

from flowtap.monitor.gate.errors import Unanalysable
from flowtap.monitor.gate.wire.craft import with_checksum
from flowtap.monitor.gate.wire.packet import IPV4, Packet

SECONDS = 30
MAX_PIECES = 128
MAX_BYTES = 4 << 20
_OVERHEAD = 512


@dataclass
class _Datagram:
    began: float
    pieces: dict[int, Packet] = field(default_factory=dict)
    received: int = 0
    length: int | None = None
    size: int = _OVERHEAD
    spoiled: bool = False


class Fragments:
    def __init__(self) -> None:
        self._datagrams: dict[tuple[object, ...], _Datagram] = {}
        self.size = 0

    def add(self, piece: Packet, now: float) -> tuple[Packet, list[Packet]] | None:
        """Return the whole packet and its pieces in order, once all are there."""
        assert piece.fragment
        ident, offset, more = piece.fragment
        if offset == 0 and not more:
            return _join([piece]), [piece]
        # IPv6 takes the protocol from the first fragment alone.
        protocol = piece.protocol if piece.ethertype == IPV4 else None
        key = piece.inbound, piece.inner_vlan, piece.src, piece.dst, protocol, ident
        while self.size > MAX_BYTES:
            self.forget_oldest()
        datagram = self._datagrams.get(key)
        if datagram is None:
            datagram = self._datagrams[key] = _Datagram(now)
            self.size += datagram.size
        before = datagram.size
        try:
            _insert(datagram, piece, offset, more)
        except Unanalysable:
            datagram.spoiled, datagram.size = True, _OVERHEAD
            datagram.pieces.clear()
            raise
        finally:
            self.size += datagram.size - before
        if datagram.received != datagram.length:
            return None
        self.size -= self._datagrams.pop(key).size
        pieces = [datagram.pieces[at] for at in sorted(datagram.pieces)]
        return _join(pieces), pieces

    def forget_oldest(self) -> None:
        self.size -= self._datagrams.pop(next(iter(self._datagrams))).size

    def expire(self, now: float) -> None:
        while self._datagrams:
            if now - next(iter(self._datagrams.values())).began < SECONDS:
                break
            self.forget_oldest()


def _data(piece: Packet) -> bytes:
    return piece.frame[piece.transport : piece.end]


def _insert(datagram: _Datagram, piece: Packet, offset: int, more: bool) -> None:
    if datagram.spoiled:
        raise Unanalysable("a fragment of a packet that was refused")
    length = piece.end - piece.transport
    end = offset + length
    if not length or (more and length % 8):
        raise Unanalysable("a fragment of an impossible length")
    for at, other in datagram.pieces.items():
        other_end = at + other.end - other.transport
        if at < end and offset < other_end:
            if other.fragment == piece.fragment and _data(other) == _data(piece):
                return
            raise Unanalysable("overlapping fragments")
        if not more and other_end > end:
            raise Unanalysable("a fragment behind the last")
    if datagram.length is not None and end > datagram.length:
        raise Unanalysable("a fragment behind the last")
    if len(datagram.pieces) >= MAX_PIECES:
        raise Unanalysable(f"more than {MAX_PIECES} fragments of one packet")
    if not more:
        datagram.length = end
    datagram.pieces[offset] = piece
    datagram.received += length
    datagram.size += len(piece.frame) + _OVERHEAD


def _join(pieces: list[Packet]) -> Packet:
    first = pieces[0]
    data = b"".join(map(_data, pieces))
    header = bytearray(first.frame[first.network : first.transport])
    if len(header) + len(data) > 0xFFFF:
        raise Unanalysable("fragments of a packet over 64 KiB")
    if first.ethertype == IPV4:
        header[2:4] = (len(header) + len(data)).to_bytes(2)
        header[6:8] = b"\0\0"
        header[:] = with_checksum(bytes(header), 10)
    else:
        del header[-8:]
        header[first.fragment_named_at - first.network] = first.protocol
        header[4:6] = (len(header) - 40 + len(data)).to_bytes(2)
    whole = Packet(first.frame[: first.network] + bytes(header) + data).parse()
    if whole.fragment:
        raise Unanalysable("a fragment inside a fragment")
    if whole.start > whole.end - len(data) + len(_data(first)):
        raise Unanalysable("a first fragment without all of the headers")
    whole.is_plain = False
    whole.oddity = whole.oddity or next((p.oddity for p in pieces if p.oddity), "")
    return whole
