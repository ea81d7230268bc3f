"""One connection at a port: what of it may pass, and how it is ended."""

import itertools
from collections import deque
from collections.abc import Callable, Sequence

from flowtap.model.rules import Protocol
from flowtap.monitor.gate import craft, judge
from flowtap.monitor.gate.packet import ACK, FIN, RST, SYN, TCP, Key, Packet
from flowtap.monitor.gate.protocols.http.exchange import MAX_PIPELINED, Exchange
from flowtap.monitor.gate.tcp import Conversation, Step
from flowtap.monitor.gate.track import Track

# Seconds of silence after which a connection is forgotten. Zeek's memory is bounded
# by the gate's, so these outlast Zeek's timers, except where Zeek must still know the
# connection: for HTTP under request rules.
UNANSWERED = 30
CLOSED = 10
DENIED = 60
DATAGRAMS = 120
DNS = 15
ESTABLISHED = 12 * 3600
HTTP_UNUSED = 290
HTTP_USED = 3600
ONE_SIDED = 300

#: After so many bytes Zeek is asked whether it needs more, and again at each doubling.
OPAQUE_AFTER = 64 << 10

_AS_IT_CAME = Step()
_serials = itertools.count()


class Denied(Exception):
    """The judge said no, and its alerts are logged."""


class _Excused(Exception):
    """The judge wants to hear no more of the connection's bytes."""


class Connection:
    def __init__(
        self,
        first: Packet,
        judged: judge.Connection,
        log: Callable[[judge.Verdict], bool],
        now: float,
    ) -> None:
        self.key: Key = first.key
        self.judged = judged
        self._log = log
        #: Headers to make resets from. Its sender counts as the client.
        self.first = _headers_of(first)
        self.is_tcp = first.protocol == TCP
        self.opened = self.is_tcp and first.flags & (SYN | ACK) == SYN
        self.tcp: Conversation | None = None
        self._http: Exchange | None = None
        #: A SYN for the same ports, which counts once the server accepts it.
        self.successor: Packet | None = None
        # The request lines that Zeek has reported, and how many it is yet to match.
        self._witnessed: deque[bytes] | None = None
        self._awaited = 0
        self.began, self.deadline = now, now + UNANSWERED
        self.size = 0
        self.denied = False
        self._veto = [False]
        self.closed = False
        self._used = False
        # By whether the client is the sender: where its next byte goes, and how far
        # the other end has acknowledged.
        self._next: list[int | None] = [None, None]
        self._acked: list[int | None] = [None, None]
        self._fins = 0
        self.serial = next(_serials)
        #: Zeek has no use for its bytes. See `bypass`.
        self.opaque = False
        self._carried, self._ask_at = 0, OPAQUE_AFTER
        self._tracks: dict[bool, Track] = {}

    @property
    def vetoed(self) -> bool:
        """Zeek ended it, so its frames that are still held must not go on."""
        return self._veto[0]

    def veto(self) -> None:
        self._veto[0] = True

    def succeed(self, old: "Connection") -> None:
        """Zeek names a connection by its ports, and may yet mean the old one."""
        if not old.vetoed:
            self._veto = old._veto

    def needs_witness(self, packet: Packet) -> bool:
        """Also if it has no request line, since it must not overtake one that has."""
        return self._http is not None and packet.inbound == self.first.inbound

    def witness(self, line: bytes) -> None:
        if self._witnessed is not None and (self._http or self._awaited):
            self._witnessed.append(line)

    def was_witnessed(self, lines: Sequence[bytes]) -> bool:
        self._awaited -= len(lines)
        seen = self._witnessed
        return [seen.popleft() for _ in lines if seen] == list(lines)

    def follow(self, syn: Packet) -> None:
        """Have the connection's bytes judged."""
        self.tcp = Conversation(syn)
        if self.judged.speaks is Protocol.HTTP:
            self._http = Exchange(self.judged, self._heed)
            self._witnessed = deque(maxlen=4 * MAX_PIPELINED)

    def unfollow(self) -> None:
        self.tcp = self._http = self.successor = None

    def measure(self) -> int:
        """The change in the bytes that are kept for it."""
        before = self.size
        self.size = self.tcp.size if self.tcp else 0
        if self._http:
            self.size += self._http.size
        return self.size - before

    def analyse(self, packet: Packet) -> Step:
        if self.tcp is None:
            return _AS_IT_CAME
        return self.tcp.take(packet, packet.inbound == self.first.inbound)

    def submit(self, packet: Packet, step: Step, now: float) -> Sequence[bytes]:
        """Raise unless its bytes may pass. Return the request lines among them."""
        from_client = packet.inbound == self.first.inbound
        lines: list[bytes] = []
        try:
            if self._http:
                self._http.feed(from_client, step.data, step.ended, now)
                lines, self._http.lines = self._http.lines, []
                self._awaited += len(lines)
                self._used = self._used or bool(lines)
            elif step.data:
                self._heed(self.judged.stream(from_client, step.data, now))
        except _Excused:
            self.unfollow()
        if step.ended:
            self.judged.hang_up(from_client, now)
        return lines

    def _heed(self, verdict: judge.Verdict) -> None:
        if not self._log(verdict):
            raise Denied
        if self.judged.speaks is None:
            raise _Excused

    def passes(self, packet: Packet, now: float) -> None:
        """Note a packet that goes on."""
        if not self.is_tcp:
            self.deadline = now + (DNS if self.first.dst_port == 53 else DATAGRAMS)
            return
        side, flags = packet.inbound == self.first.inbound, packet.flags
        if flags & (SYN | FIN | RST):
            self.close_tracks()
        if flags & ACK:
            self._acked[not side] = packet.ack
        end = packet.seq + packet.end - packet.start + bool(flags & (SYN | FIN))
        self._next[side] = _later(self._next[side], end)
        if flags & FIN:
            self._fins |= 1 << side
        if self.tcp:
            self.closed = self.tcp.over
        else:
            # A reset that its receiver ignored is followed by more traffic.
            self.closed = bool(flags & RST) or self._fins == 3
        self.deadline = now + self._patience(flags)

    def has_grown(self, packet: Packet) -> bool:
        """Count a packet. Return whether to ask Zeek if the connection is opaque."""
        self._carried += packet.end - packet.start
        if self._carried < self._ask_at:
            return False
        self._ask_at = 2 * self._carried
        return True

    def has_track(self, packet: Packet) -> bool:
        return (packet.inbound == self.first.inbound) in self._tracks

    def open_track(self, packet: Packet) -> Track:
        """For the direction of a packet that has just passed."""
        side = packet.inbound == self.first.inbound
        track = Track(next=self._next[side], ack=packet.ack, open=True)
        self._tracks[side] = track
        return track

    def close_tracks(self) -> None:
        for side, track in self._tracks.items():
            track.open = False
            self._next[side] = _later(self._next[side], track.next)
            self._acked[not side] = _later(self._acked[not side], track.ack)
        self._tracks.clear()

    def _patience(self, flags: int) -> int:
        if self.closed:
            return CLOSED
        if flags & SYN:
            return UNANSWERED if self._acked[False] is None else HTTP_UNUSED
        if self._http:
            return HTTP_USED if self._used else HTTP_UNUSED
        return ONE_SIDED if None in self._next else ESTABLISHED

    def resets(self) -> list[bytes]:
        """For both ends, which take a reset only at exactly the next byte.

        That lies between what was acknowledged and what was sent. If it is neither,
        the end answers with an ACK, and the reply to that is exact.
        """
        self.close_tracks()
        if not self.is_tcp or self.closed:
            return []
        if self._next[False] is None and self.opened:
            return craft.rejection(self.first)
        return [
            craft.segment(self.first, seq, 0, RST, back=not side)
            for side in (True, False)
            for seq in dict.fromkeys((self._next[side], self._acked[side]))
            if seq is not None
        ]


def _later(known: int | None, seen: int) -> int:
    if known is None or (seen - known) % craft.WRAP < craft.WRAP // 2:
        return seen
    return known


def _headers_of(packet: Packet) -> Packet:
    if packet.end == packet.start:
        return packet
    headers = Packet(packet.frame)
    vars(headers).update(vars(packet), frame=packet.frame[: packet.start])
    headers.end = packet.start
    return headers
