"""A connection whose frames pass as they are, in the kernel where they can."""

import itertools
from typing import Final

from flowtap.model.rules import lookups
from flowtap.monitor.gate import judge
from flowtap.monitor.gate.wire import cache, craft, questions
from flowtap.monitor.gate.wire.link import sendable
from flowtap.monitor.gate.wire.packet import (
    ACK,
    ECHOES,
    FIN,
    RST,
    SYN,
    TCP,
    Packet,
    distance,
)
from flowtap.monitor.gate.wire.site import Site

# Seconds of silence after which a connection is forgotten.
CLOSED: Final = 10
DNS: Final = 15
UNANSWERED: Final = 30
DENIED: Final = 60
DATAGRAMS: Final = 120
ONE_SIDED: Final = 300
ESTABLISHED: Final = 12 * 3600

#: After so many bytes Zeek is asked whether it needs more, and again at each doubling.
OPAQUE_AFTER: Final = 64 << 10
# One question and its answer, as in DNS, are not worth an entry in the cache.
_FRAMES_BEFORE_CACHING: Final = 3

_serials: Final = itertools.count()


class Connection:
    def __init__(
        self, site: Site, first: Packet, judged: judge.Connection, now: float
    ) -> None:
        self.site = site
        self.key = first.key
        self.judged = judged
        #: Headers to make resets from. Its sender counts as the client.
        self.first = first.headers()
        self.is_tcp = first.protocol == TCP
        self.serial: int = next(_serials)
        self.began = now
        #: When to look at it again. The flow cache may have heard of it since.
        self.deadline = now + UNANSWERED
        #: Its bytes are judged. See `adopted`.
        self.is_read = False
        #: The bytes that its reader holds.
        self.size = 0
        self.denied = False
        self.closed = False
        self.is_answered = False
        #: A SYN for the same ports, which counts once the server accepts it.
        self.successor: Packet | None = None
        self._cache_key = cache.key_of(site.tag.number, self.key)
        self._is_cached = False
        self._veto = [False]
        self._last = now
        self._frames = 0
        self._has_talked = False
        # By whether the client is the sender: where its next byte goes, and how far
        # the other end has acknowledged.
        self._next: list[int | None] = [None, None]
        self._acked: list[int | None] = [None, None]
        # Likewise, the end of what has arrived, which may not all have gone on.
        self._arrived: list[int | None] = [None, None]
        self._fins = 0
        self._is_opaque = False
        self._carried, self._ask_at = 0, OPAQUE_AFTER

    @property
    def is_over(self) -> bool:
        """Only stragglers are left of it."""
        return self.closed or self.denied

    @property
    def vetoed(self) -> bool:
        """Zeek ended it, so what is still held of it must not go on."""
        return self._veto[0]

    def veto(self) -> None:
        self._veto[0] = True

    def succeed(self, old: "Connection") -> None:
        """Zeek names a connection by its ports, and may yet mean the old one."""
        if not old.vetoed:
            self._veto = old._veto

    def take(self, packet: Packet, frames: list[bytes], now: float) -> None:
        """A packet that the flow cache gave to Python, and the frames that it was."""
        site = self.site
        if self.denied:
            self._last = now
            site.send(sendable(craft.abort(packet)), True, now)
            return
        if self._is_cached and packet.flags & (FIN | RST):
            # Otherwise Zeek would see the connection's end before its last bytes.
            site.lane.read_copies(now)
        self.show(packet, now)
        if self.judged.is_lookup and not self._may_look_up(packet, now):
            return
        self._note(packet, now)
        if site.holds_all:
            self._hold(packet, frames, now)
        else:
            self._consider_caching(packet)
            site.worker.outlet.send(frames)

    def _may_look_up(self, packet: Packet, now: float) -> bool:
        flow, site = self.judged.flow, self.site
        ends = flow.src_ip, flow.src_port, flow.dst_ip
        tcp = lookups.Tcp(packet.seq, packet.ack, packet.flags) if self.is_tcp else None
        heard = lookups.Packet(not packet.inbound, ends, packet.payload, tcp)
        verdict = self.judged.look_up(heard, now)
        if site.log(verdict):
            return True
        if verdict.alerts and self.is_tcp:
            self.end(now, packet)
        elif verdict.reply:
            reply = [craft.answer(packet, verdict.reply)]
            site.show(reply, now)
            site.worker.outlet.send_made(reply)
        return False

    def resume(self, syn: Packet, now: float) -> None:
        """Note a SYN that Zeek has not seen, or has forgotten."""
        self.site.show([syn.frame], now)
        self._note(syn, now)

    def _hold(self, packet: Packet, frames: list[bytes], now: float) -> None:
        def release(now: float) -> None:
            onward = sendable(craft.abort(packet)) if self.vetoed else frames
            self.site.worker.outlet.send(onward)

        self.site.in_turn(release, now)

    def show(self, packet: Packet, now: float) -> None:
        site = self.site
        site.show([packet.frame], now)
        may_be_opaque = self.is_tcp and not (self._is_opaque or packet.inner_vlan)
        if may_be_opaque and site.worker.takes_samples and not site.holds_all:
            self._carried += packet.end - packet.start
            if self._carried >= self._ask_at:
                self._ask_at = 2 * self._carried
                site.show(
                    [questions.opaque(site.tag.number, self.key, self.serial)], now
                )

    def make_opaque(self, now: float) -> None:
        """Zeek has no use for its bytes."""
        self._is_opaque = True
        if self._is_cached:
            self._cache(now)

    def _note(self, packet: Packet, now: float) -> None:
        if self.is_tcp:
            side, flags = packet.inbound == self.first.inbound, packet.flags
            if flags & ACK:
                self._acked[not side] = packet.ack
            self._advance(side, packet.next_seq)
            self.is_answered |= not side
            self._has_talked |= not flags & SYN
            if flags & FIN:
                self._fins |= 1 << side
            # A reset that its receiver ignored is followed by more traffic.
            self.closed = bool(flags & RST) or self._fins == 3
        self._last, self.deadline = now, now + self._patience()

    def _advance(self, side: bool, seq: int) -> None:
        known = self._next[side]
        if known is None or distance(seq, known) > 0:
            self._next[side] = seq

    def _patience(self) -> int:
        if self.denied:
            return DENIED
        if self.closed:
            return CLOSED
        if not self.is_tcp:
            return DNS if self.first.dst_port == 53 else DATAGRAMS
        if self.is_answered and self._has_talked:
            return ESTABLISHED
        return ONE_SIDED if self.is_answered or self._has_talked else UNANSWERED

    def _consider_caching(self, packet: Packet) -> None:
        flags = packet.flags
        self._frames += 1
        if flags & RST:
            self._uncache()
        elif flags & FIN or not self._may_cache:
            return
        elif flags & SYN:
            if flags & ACK:
                self._cache(self._last)
        elif self._frames >= _FRAMES_BEFORE_CACHING and packet.is_plain:
            # Not at once, or its later frames would overtake those that are queued.
            self._frames = 0
            self.site.lane.afterwards.append(self._cache)

    @property
    def _may_cache(self) -> bool:
        site = self.site
        if self.denied or self.closed or self.first.protocol in ECHOES:
            return False
        if self.judged.is_lookup:
            return False
        return not site.has_scripts or (self._is_opaque and not site.holds_all)

    def _cache(self, now: float) -> None:
        site = self.site
        if not self._may_cache or self.judged.is_stale:
            return
        shown = cache.SHOW_SAMPLES if self._is_opaque else cache.SHOW_ALL
        if site.worker.hold is None:
            shown = cache.SHOW_NOTHING
        if self._is_cached:
            self._learn(site.worker.cache.entry(self._cache_key))
        site.worker.cache.let_pass(self._cache_key, site.tag.epoch, shown)
        self._is_cached = True

    def _uncache(self) -> None:
        if self._is_cached:
            self._is_cached = False
            self._learn(self.site.worker.cache.remove(self._cache_key))

    def _learn(self, entry: cache.Entry) -> None:
        """Catch up with what has passed in the kernel."""
        for side in (True, False):
            end = entry.sender(self.first.inbound == side)
            # The gate's own reply goes out in the name of a server that has not spoken.
            if entry.is_stream or (end.heard and self.is_tcp):
                self._advance(side, end.sent)
                self._acked[not side] = end.ack
            if entry.is_stream:
                self._arrived[side] = end.next
            if end.heard and self.is_tcp:
                self._has_talked = True
                self.is_answered |= not side

    def is_idle(self, now: float) -> bool:
        """Whether to forget it. Asked once the deadline has come."""
        if self._is_cached:
            entry = self.site.worker.cache.entry(self._cache_key)
            self._learn(entry)
            self._last = max(self._last, now - entry.idle_seconds)
        self.deadline = self._last + self._patience()
        return self.deadline < now

    def review(self, now: float) -> None:
        """Apply new rules, if it has not met them yet."""
        if self.judged.is_stale:
            self._heed(self.judged.refresh(now), now)

    def refuse(self, reason: str, now: float, packet: Packet | None = None) -> bool:
        """It cannot be analysed any further. Return whether it goes on nonetheless."""
        return self._heed(self.judged.refuse(reason, now), now, packet)

    def _heed(
        self, verdict: judge.Verdict, now: float, packet: Packet | None = None
    ) -> bool:
        if not self.site.log(verdict):
            self.end(now, packet, verdict.reply)
        return verdict.allowed

    def end(self, now: float, packet: Packet | None = None, reply: bytes = b"") -> None:
        """Reset both ends, behind what was allowed, and let nothing more pass."""
        self._uncache()
        resets = [
            *(craft.abort(packet) if packet else ()),
            *self._resets((True, False)),
        ]
        resets = list(dict.fromkeys(resets))
        self.site.show(resets, now)
        self.site.send(sendable(resets), True, now)
        self._deny(now)

    def _deny(self, now: float) -> None:
        self.denied = True
        self._last, self.deadline = now, now + DENIED
        self.judged.close(now)

    def _resets(self, senders: tuple[bool, ...]) -> list[bytes]:
        """An end takes a reset only at exactly the next byte.

        That lies between what was acknowledged and what was sent. If it is neither,
        the end answers with an ACK, and the reply to that is exact. Suricata in
        front of the gate also counts the bytes that were denied.
        """
        if not self.is_tcp or self.closed:
            return []
        if not self.is_answered and self.first.flags & (SYN | ACK) == SYN:
            return craft.rejection(self.first)
        return [
            craft.segment(self.first, seq, 0, RST, back=not side)
            for side in senders
            for seq in dict.fromkeys(
                (self._next[side], self._acked[side], self._arrived[side])
            )
            if seq is not None
        ]

    def stuck_bytes(self) -> int:
        """What its sockets hold and have not moved since the last call."""
        return 0

    def hear_icmp(self, error: Packet, quote: bytes) -> None:
        """An error about one of its packets goes to that packet's sender."""

    def forget(self, now: float) -> None:
        """Its ends are not told. They can go on where the gate is out of their way."""
        self._uncache()
        self.denied = True
        self.judged.close(now)
