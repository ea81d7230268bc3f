"""A connection whose bytes are judged: the kernel's stack adopts it at its handshake.

The ends shake hands with each other. From then on each talks to a stand-in for the
other, and a byte goes from one stand-in to the next only after the judge's verdict.
So the receiver gets the one reading of the stream that was judged.
"""

from typing import Final

from flowtap.model.rules import Protocol
from flowtap.monitor.gate import judge
from flowtap.monitor.gate.errors import Stray, Unanalysable
from flowtap.monitor.gate.wire import craft, questions, segments
from flowtap.monitor.gate.wire.backlog import Hold
from flowtap.monitor.gate.wire.connection import DENIED
from flowtap.monitor.gate.wire.handshake import Offer
from flowtap.monitor.gate.wire.link import sendable
from flowtap.monitor.gate.wire.packet import ACK, FIN, RST, SYN, Packet
from flowtap.monitor.gate.wire.relay import Owner, Relay
from flowtap.monitor.gate.wire.site import Site
from flowtap.monitor.gate.wire.stream import Leg, Stream
from flowtap.monitor.gate.wire.transcript import Transcript

#: A client has so long to read a refusal before the reset, which may discard it.
READING_SECONDS: Final = 0.2
#: A reset waits no longer than this for the bytes before it to arrive.
FLUSH_SECONDS: Final = 1.0
# Zeek forgets a connection that is silent for 5 minutes, and then cannot follow it.
_REMINDER_SECONDS: Final = 120
_DRAINED_READS: Final = 64
# Under iptables_hybrid, the switch lets the gate speak for a VM only on a connection on
# which that VM has sent within 30 s.
_QUIET_SECONDS: Final = 20


class Adopted(Owner):
    """After a finding in audit mode, `is_read` is false and it is like any other."""

    def __init__(
        self, site: Site, first: Packet, judged: judge.Connection, now: float
    ) -> None:
        super().__init__(site, first, judged, now)
        self.is_read = True
        self._client = Offer(first)
        self._server: Offer | None = None
        self._stream: Stream | None = None
        self._relay: Relay | None = None
        self._transcript: Transcript | None = None
        self._has_place = True
        self._is_ending = self._is_reset = False
        self._marks = (-1, -1)
        self._answered_at = now
        site.charge(streams=1)

    @property
    def is_over(self) -> bool:
        return self._stream is None and (self.closed or self.denied)

    # What its relay needs

    def tell(self, from_client: bool, data: bytes, now: float) -> None:
        """Show Zeek what has been read."""
        if not from_client:
            self._answered_at = now
        if self._transcript is not None:
            self.site.show(self._transcript.carry(from_client, data), now)

    def is_going(self) -> bool:
        return self._stream is not None and not self._is_ending

    def has_sent(self, leg: Leg, is_end: bool, size: int, now: float) -> None:
        """``size`` is what the connection now holds."""
        if self.judged.speaks is None and not (self._stream and self._stream.is_skewed):
            self._hand_back(now)
        elif is_end:
            self._note_fin(leg, now)
        elif size != self.size and not self.closed:
            self._resize(size)
            if self.size and self.site.is_overdrawn:
                self.site.relieve(now)

    def _resize(self, size: int) -> None:
        self.site.charge(size=size - self.size)
        self.size = size

    def _note_fin(self, leg: Leg, now: float) -> None:
        self._fins |= 1 << leg.from_client
        if self._fins == 3:
            self.closed = True
            self._last, self.deadline = now, now + self._patience()
            self.judged.close(now)
            self._resize(0)
            self.site.worker.chores.append(self._close_when_delivered)

    def _close_when_delivered(self, now: float) -> bool:
        stream = self._stream
        if stream is None or now > self._last + DENIED:
            return True
        if not (stream.requests.has_ended and stream.answers.has_ended):
            return False
        if not self._has_delivered(stream, True):
            return False
        self._close_stream()
        return True

    def _has_delivered(self, stream: Stream, acknowledged: bool) -> bool:
        entry = stream.entry()
        for leg in (stream.requests, stream.answers):
            inbound = self.first.inbound == leg.from_client
            receiver, sender = entry.sender(not inbound), entry.sender(inbound)
            if (receiver.ack if acknowledged else sender.sent) != leg.next_seq:
                return False
        return True

    # Frames

    def take(self, packet: Packet, frames: list[bytes], now: float) -> None:
        if not self.is_read or (self.denied and self._stream is None):
            super().take(packet, frames, now)
            return
        from_client = packet.inbound == self.first.inbound
        try:
            if self._is_ending:
                return
            if packet.flags & SYN:
                self._take_syn(packet, from_client, now)
            elif self._stream is None:
                self._take_streamless(packet, frames, now)
            else:
                self._take_unusual(self._stream, packet, from_client, now)
        except Unanalysable as error:
            if isinstance(error, Stray) and self.site.enforcing:
                self.site.tolerates(packet, str(error), now)
            elif self.refuse(str(error), now, packet):
                super().take(packet, frames, now)

    def _take_syn(self, packet: Packet, from_client: bool, now: float) -> None:
        segments.check_syn(packet, from_client, self._client.syn)
        offer = self._client if from_client else self._server
        if from_client and not self.is_answered:
            self.resume(self._client.syn, now)
        if offer is None or offer.syn.seq != packet.seq:
            # With SYN cookies each answer differs, and the client takes only one.
            if self._is_confirmed:
                return
            offer = Offer(packet)
            self._adopt(offer, now)
        if self.site.has_scripts:
            self._hold(packet, sendable([offer.frame]), now)
        else:
            self.site.worker.outlet.send_made([offer.frame])

    def resume(self, syn: Packet, now: float) -> None:
        if self.site.worker.hold is not None:
            is_http = self.judged.speaks is Protocol.HTTP
            told = [questions.speaks_http(syn)] if is_http else []
            self.site.show([*told, self._client.frame], now)
        self._note(syn, now)

    @property
    def _is_confirmed(self) -> bool:
        if self._stream is None:
            return self._server is not None
        return self._stream.entry().sender(self.first.inbound).heard

    def _adopt(self, server: Offer, now: float) -> None:
        site, hold = self.site, self.site.worker.hold
        if self._stream is not None:
            self._stream.close()
            self._stream = self._next[False] = None
        stream = self._stream = Stream(site, self._cache_key, self._client, server)
        self._server = server
        self._note(server.syn, now)
        if hold is not None:
            self._transcript = Transcript(self._client.syn, server.syn)
            site.show([server.frame, *self._transcript.ack(True)], now)
            self.deadline = now + _REMINDER_SECONDS
        is_http = self.judged.speaks is Protocol.HTTP
        for leg in (stream.requests, stream.answers):
            is_request = is_http and leg.from_client
            leg.waits = site.has_scripts and (is_request or hold is not Hold.REQUESTS)
        if self._relay is not None:
            self._relay.close()
        self._relay = Relay(self, stream)

    def _take_streamless(self, packet: Packet, frames: list[bytes], now: float) -> None:
        """Before the answer and after the end, the ends may clear up, and no more."""
        has_data = packet.end > packet.start
        if self.is_answered and not self.site.enforcing:
            self.site.send(frames, True, now)
            return
        flags = packet.flags & (FIN | RST | ACK)
        if not self.is_answered:
            if has_data and not flags & RST:
                raise Unanalysable("data before the handshake is complete")
            if flags & FIN:
                return
            if flags & RST:
                self.site.show([packet.frame], now)
                self.closed = True
        seq = packet.seq if flags & RST else packet.seq + packet.end - packet.start
        bare = craft.segment(packet, seq, packet.ack, flags)
        self.site.send(sendable([bare]), True, now)

    def _take_unusual(
        self, stream: Stream, packet: Packet, from_client: bool, now: float
    ) -> None:
        site = self.site
        skew = stream.leg(from_client).skew if stream.is_skewed else None
        fate = segments.fate_of(packet, stream.entry(), stream.reach, skew)
        if fate is segments.Fate.RESET:
            self._take_reset(stream, from_client, now)
        elif fate is segments.Fate.DOUBTFUL_RESET:
            bare = craft.segment(
                packet, packet.seq, packet.ack, packet.flags & (RST | ACK)
            )
            site.send(sendable([bare]), True, now)
        elif fate is segments.Fate.FAR_AHEAD:
            # If it is honest, its bytes went by while the gate was out of the way.
            if site.enforcing:
                site.worker.outlet.send_made(craft.rejection(packet))
            raise Stray(segments.OUTSIDE)
        elif fate is segments.Fate.STREAM and not packet.is_plain:
            site.worker.stack.inject(list(craft.segments(packet, 60_000)))

    def hear_icmp(self, error: Packet, quote: bytes) -> None:
        if self._stream is not None and (mtu := segments.mtu_in(error)):
            # An error for the VM is about what the socket that talks to its peer sent.
            number = self._stream.id | error.inbound
            self.site.worker.stack.tell_too_big(number, quote[4:8], mtu)

    # Endings

    def _take_reset(self, stream: Stream, from_client: bool, now: float) -> None:
        """What came before it goes on first."""
        relay, deadline = self._relay, now + FLUSH_SECONDS
        if relay is None or self._is_reset:
            return
        self._is_reset = True

        def drain(now: float) -> bool:
            for _ in range(_DRAINED_READS):
                if not (self.is_going() and relay.pump(stream.leg(from_client), now)):
                    break
            if self.is_going() and relay.holds(from_client) and now < deadline:
                return False
            if self.is_going():
                self._wind_up(stream, (from_client,), b"", now)
            return True

        if not drain(now):
            self.site.worker.chores.append(drain)

    def _heed(
        self, verdict: judge.Verdict, now: float, packet: Packet | None = None
    ) -> bool:
        goes_on = super()._heed(verdict, now, packet)
        is_skewed = self._stream is not None and self._stream.is_skewed
        if goes_on and self.is_read and self.judged.speaks is None and not is_skewed:
            self._hand_back(now)
        return goes_on

    def _hand_back(self, now: float) -> None:
        """The ends go on with each other, and repeat what the sockets still held."""
        if self._is_ending:
            return
        self.is_read = False
        if self._relay is not None:
            self._relay.close()
        if self._stream is not None:
            self._stream.stop_reading()
        self.site.in_turn(lambda _: self._close_stream(), now)

    def end(self, now: float, packet: Packet | None = None, reply: bytes = b"") -> None:
        if self._stream is None:
            self._close_stream()
            super().end(now, packet)
        elif not self._is_ending:
            self._wind_up(self._stream, (True, False), reply, now)

    def _wind_up(
        self, stream: Stream, senders: tuple[bool, ...], reply: bytes, now: float
    ) -> None:
        """Send resets in the name of `senders`, behind all that was allowed."""
        site = self.site
        self._is_ending = True
        stream.stop_reading()
        if self._transcript is not None:
            told = self._transcript.carry(False, reply) if reply else []
            site.show(told + self._transcript.reset(senders[0]), now)
        self._deny(now)
        self._resize(0)
        began = now

        def finish(now: float) -> bool:
            if self._stream is None:
                return True
            if now < began + FLUSH_SECONDS and (
                (reply and now < began + READING_SECONDS)
                or not self._has_delivered(stream, bool(reply))
            ):
                return False
            self._reset(senders)
            return True

        def begin(now: float) -> None:
            if reply and not self.vetoed:
                stream.answers.send(reply)
                stream.answers.send(b"")
            if not finish(now):
                site.worker.chores.append(finish)

        def begin_late(now: float) -> bool:
            site.in_turn(begin, now)
            return True

        if self.rouse_server(now):
            site.worker.chores.append(begin_late)
        else:
            site.in_turn(begin, now)

    def rouse_server(self, now: float) -> bool:
        """If it has long been quiet. It answers this keep-alive with an ACK."""
        stream, inbound = self._stream, self.first.inbound
        if stream is None or not inbound or now - self._answered_at <= _QUIET_SECONDS:
            return False
        entry = stream.entry()
        seq, ack = entry.sender(not inbound).ack - 1, entry.sender(not inbound).sent
        probe = craft.segment(self.first, seq, ack, ACK)
        self.site.worker.outlet.send_made([probe])
        return True

    def _reset(self, senders: tuple[bool, ...]) -> None:
        self._close_stream()
        self.closed = False
        self.site.worker.outlet.send_made(self._resets(senders))
        self.closed = True

    def _close_stream(self) -> None:
        if self._stream is not None:
            stream, self._stream = self._stream, None
            self._learn(stream.close())
        if self._relay is not None:
            relay, self._relay = self._relay, None
            relay.close()
        if self._has_place:
            self._has_place = False
            self.site.charge(streams=-1)
        self._transcript = self.successor = None
        self._resize(0)

    def is_idle(self, now: float) -> bool:
        if self._stream is None:
            return super().is_idle(now)
        entry = self._stream.entry()
        self._learn(entry)
        self._last = max(self._last, now - entry.idle_seconds)
        is_idle = super().is_idle(now)
        if self._transcript is not None and not self.closed:
            self.site.show(self._transcript.ack(True), now)
            self.deadline = min(self.deadline, now + _REMINDER_SECONDS)
        return is_idle

    def stuck_bytes(self) -> int:
        if self._stream is None or self._is_ending:
            return 0
        entry, before = self._stream.entry(), self._marks
        vm, peer = entry.sender(False), entry.sender(True)
        self._marks = vm.mark, peer.mark
        return vm.held * (vm.mark == before[0]) + peer.held * (peer.mark == before[1])

    def forget(self, now: float) -> None:
        if self._is_ending and self._stream is not None:
            self._reset((True, False))
        self._close_stream()
        super().forget(now)
