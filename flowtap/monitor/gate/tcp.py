"""Follow a TCP connection whose bytes are judged, as strictly as honest peers allow."""

from typing import NamedTuple

from flowtap.monitor.gate import craft
from flowtap.monitor.gate.errors import Premature, Stray, Unanalysable
from flowtap.monitor.gate.packet import ACK, FIN, OFFLOAD, RST, SYN, URG, Packet
from flowtap.monitor.gate.stream import MAX_IN_FLIGHT, Stream

_WINDOW_SCALE, _MULTIPATH = 3, 30
_LARGEST_PAYLOAD = 60_000


class Step(NamedTuple):
    """What one segment amounts to. None stands for the segment as it came."""

    #: The bytes that it makes readable, and whether they are the last.
    data: bytes = b""
    ended: bool = False
    #: What the receiver gets.
    onward: list[bytes] | None = None
    #: What Zeek gets: the stream in order, so that it cannot reassemble another.
    shown: list[bytes] | None = None


_NOTHING_NEW = Step()
_IGNORED = Step(onward=[], shown=[])


class Conversation:
    def __init__(self, syn: Packet) -> None:
        self._syn = syn
        self._client = Stream(syn.seq)
        self._server: Stream | None = None
        self._confirmed = False
        # By whether the client is the sender.
        self._scales = (0, 0)
        self._reset_by: bool | None = None

    @property
    def size(self) -> int:
        return self._client.size + self._server.size if self._server else 0

    @property
    def answered(self) -> bool:
        return self._server is not None

    @property
    def was_reset(self) -> bool:
        return self._reset_by is not None

    @property
    def over(self) -> bool:
        if self._reset_by is not None:
            return True
        server = self._server
        return bool(server and server.ended and self._client.ended and not self.size)

    def take(self, packet: Packet, from_client: bool) -> Step:
        flags = packet.flags
        if flags & SYN:
            return self._synchronise(packet, from_client)
        if self._server is None:
            return self._before_answer(packet, from_client)
        own, other = self._client, self._server
        if not from_client:
            own, other = other, own
        start = own.position(packet.seq)
        end = start + packet.end - packet.start
        if flags & RST:
            if not own.acked <= start <= max(own.edge, own.next) + 1:
                return _IGNORED
            self._reset_by = from_client
            return _NOTHING_NEW
        if end < own.acked - MAX_IN_FLIGHT or not own.fits(start, end):
            raise Stray("a segment outside the window")
        if self._reset_by is not None:
            # The receiver may have ignored the reset, but Zeek and the judge did not.
            if self._reset_by == from_client and end > max(start, own.next):
                raise Unanalysable("data after a reset")
            return _IGNORED
        if flags & (URG | ACK) != ACK:
            raise Unanalysable("urgent data" if flags & URG else "data without an ACK")
        if own.is_premature(start, end):
            raise Premature
        other.acknowledge(packet.ack, packet.window << self._scales[from_client])
        self._confirmed |= from_client
        if start == end and not flags & FIN:
            return _NOTHING_NEW
        return _carry(packet, own, start, end)

    def _synchronise(self, packet: Packet, from_client: bool) -> Step:
        _check_syn(packet)
        if from_client != (not packet.flags & ACK):
            raise Stray("a SYN out of turn")
        if from_client:
            return Step(shown=[]) if self._server else _NOTHING_NEW
        if self._client.position(packet.ack) != 0:
            raise Stray("an answer to another SYN")
        if self._server and self._server.first_seq == packet.seq + 1:
            return _NOTHING_NEW
        # With SYN cookies each answer differs, and the client has taken one.
        if self._confirmed or (self._server and self._server.next):
            return _IGNORED
        offered, accepted = self._syn.tcp_options(), packet.tcp_options()
        if _MULTIPATH in accepted:
            raise Unanalysable("Multipath TCP")
        if offered.get(_WINDOW_SCALE) and accepted.get(_WINDOW_SCALE):
            self._scales = (
                min(accepted[_WINDOW_SCALE][0], 14),
                min(offered[_WINDOW_SCALE][0], 14),
            )
        self._server = Stream(packet.seq)
        self._server.edge, self._client.edge = self._syn.window, packet.window
        return _NOTHING_NEW

    def _before_answer(self, packet: Packet, from_client: bool) -> Step:
        """Let the ends clear up an older connection, and nothing more."""
        if packet.flags & RST:
            self._reset_by = from_client
            return _NOTHING_NEW
        if packet.end > packet.start or packet.flags & FIN:
            raise Unanalysable("data before the handshake is complete")
        return Step(shown=[])


def _check_syn(packet: Packet) -> None:
    if packet.end > packet.start:
        raise Unanalysable("a SYN with data")
    if packet.flags & (FIN | RST | URG):
        raise Stray("a SYN with contradictory flags")


def _carry(packet: Packet, own: Stream, start: int, end: int) -> Step:
    payload, flags, onward = packet.payload, packet.flags, None
    # Acknowledged bytes are forgotten, so they cannot be compared and must not pass.
    # Some keep-alives have such a byte, or one in the place of the FIN.
    keep_alive = start == own.fin and end == start + 1
    if keep_alive or end < own.acked or (end == own.acked and not flags & FIN):
        probe = craft.segment(packet, own.first_seq + own.acked - 1, packet.ack, ACK)
        return Step(onward=[probe], shown=[probe])
    if start < own.acked:
        size = OFFLOAD.unpack(packet.offload)[3] or len(payload)
        payload, start = payload[own.acked - start :], own.acked
        seq = own.first_seq + start
        onward = list(craft.segments(packet, seq, flags, payload, size))
    before, had_ended = own.next, own.ended
    data = own.add(start, payload, bool(flags & FIN))
    ended = own.ended and not had_ended
    if start > before:
        return Step(onward=onward, shown=[])
    if own.next <= end and (not ended or flags & FIN):
        return Step(data, ended, onward, onward)
    flags = ACK | FIN if ended else ACK
    shown = craft.segments(
        packet, own.first_seq + before, flags, data, _LARGEST_PAYLOAD
    )
    return Step(data, ended, onward, list(shown))
