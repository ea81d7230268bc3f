"""The two stand-in sockets of a connection, and their entry in the flow cache."""

from collections.abc import Callable
from socket import SHUT_WR, SocketType
from typing import Final

from flowtap.monitor.gate.wire import cache
from flowtap.monitor.gate.wire.handshake import Offer
from flowtap.monitor.gate.wire.packet import WRAP
from flowtap.monitor.gate.wire.site import Site
from flowtap.monitor.gate.wire.tunnel import Tunnel

# The bounds of the window that an end is told, between which the port's share decides.
_NARROWEST: Final = 32 << 10
_WIDEST: Final = 4 << 20
# Larger buffers would be mapped and unmapped by malloc, for every read.
_READ_BYTES: Final = 96 << 10


class Leg:
    """One direction of a stream."""

    def __init__(
        self,
        site: Site,
        from_client: bool,
        source: SocketType,
        sink: SocketType,
        seq: int,
    ) -> None:
        self.from_client = from_client
        #: Whether its bytes wait for Zeek.
        self.waits = False
        self.is_watched = False
        self.has_ended = False
        self._site, self._source, self._sink = site, source, sink
        self._recv, self._send = source.recv, sink.send
        self._first, self._written = seq, 0
        self._unsent: list[bytes] = []
        #: Its sender's FIN has been read.
        self.is_at_end = False
        #: Where the gate ends TLS. It is then given and gives plain text.
        self.covered: Covered | None = None
        #: `receive` has more to give, though the socket has not.
        self.has_more = False
        #: How many more bytes it has read than it has written.
        self.skew = 0
        self._has_given_end = self._has_passed_end = False

    @property
    def next_seq(self) -> int:
        """Behind all that it was given to send."""
        return (self._first + self._written + self.has_ended) % WRAP

    def watch(self, pump: Callable[["Leg", float], bool]) -> None:
        def ready(now: float) -> None:
            while pump(self, now) and self.has_more:
                pass

        self.is_watched = True
        self._site.lane.watch(self._source.fileno(), ready)

    def unwatch(self) -> None:
        if self.is_watched:
            self.is_watched = False
            self._site.lane.unwatch(self._source.fileno())

    def receive(self) -> bytes | None:
        """The next bytes, or no bytes for a FIN. None if there is nothing yet."""
        try:
            data = self._recv(_READ_BYTES)
        except BlockingIOError:
            return self.decrypt(b"") if self.has_more else None
        if not data:
            self.is_at_end = True
            self.unwatch()
        return data if self.covered is None else self.decrypt(data)

    def decrypt(self, raw: bytes) -> bytes | None:
        """TLS may say that it ends before the FIN does. Raises ``Unreadable``."""
        covered = self.covered
        assert covered is not None
        self.skew += len(raw)
        plain = covered.tunnel.decrypt(self.from_client, raw) if raw else b""
        covered.flush(not plain)
        ends = self.is_at_end or covered.tunnel.has_said_end(self.from_client)
        self.has_more = ends and bool(plain)
        if plain:
            return plain
        if ends and not self._has_given_end:
            self._has_given_end = True
            return b""
        if self.is_at_end and self._has_passed_end:
            self.put(b"")
        return None

    def send(self, data: bytes) -> None:
        """No bytes stand for the end."""
        covered = self.covered
        if covered is None:
            self.put(data)
            return
        has_said_end = covered.tunnel.has_said_end(self.from_client)
        if data or has_said_end:
            covered.tunnel.encrypt(self.from_client, data)
            covered.flush(True)
        if not data:
            self._has_passed_end = True
            if self.is_at_end or not has_said_end:
                self.put(b"")

    def put(self, data: bytes) -> None:
        """As it goes on the wire. No bytes stand for the FIN."""
        if self.has_ended:
            return
        self._written += len(data)
        self.has_ended = not data
        if self._unsent:
            self._unsent.append(data)
        elif rest := self._write(data):
            self._unsent.append(rest)
            self._site.worker.chores.append(self._retry)

    def _write(self, data: bytes) -> bytes:
        """Return what is left, which is nothing unless Linux is short of memory."""
        try:
            if data:
                return data[self._send(data) :]
            self._sink.shutdown(SHUT_WR)
        except BlockingIOError:
            return data
        except OSError:
            # It is closed, or has given up on its end, as the other leg will find.
            pass
        return b""

    def _retry(self, now: float) -> bool:
        while self._unsent:
            if rest := self._write(self._unsent[0]):
                self._unsent[0] = rest
                return False
            del self._unsent[0]
        return True

    def close(self) -> None:
        self.unwatch()
        self._source.close()
        self.covered = None


class Covered:
    """A stream's tunnel, and what the flow cache must know of it."""

    def __init__(self, stream: "Stream", tunnel: Tunnel) -> None:
        self.tunnel, self._stream = tunnel, stream

    def flush(self, is_settled: bool) -> None:
        """``is_settled``: no plain text is on its way from one leg to the other."""
        stream = self._stream
        for leg in (stream.requests, stream.answers):
            if data := self.tunnel.outgoing(not leg.from_client):
                leg.skew -= len(data)
                leg.put(data)
        if is_settled:
            stream.tell_skews()


class Stream:
    def __init__(self, site: Site, key: bytes, client: Offer, server: Offer) -> None:
        self._site, self._key = site, key
        self._skews: tuple[int, int] | None = None
        self.to_vm = to_vm = client.syn.inbound
        vm, peer = (server, client) if to_vm else (client, server)
        window = min(max(site.tag.share.size // 8, _NARROWEST), _WIDEST)
        #: How far a segment may lie from what its receiver has acknowledged.
        self.reach = 2 * max(window, 1 << 16)
        self.id, near, far = site.worker.stack.stand_in(
            site.tag.number, vm, peer, window
        )
        of_client, of_server = (far, near) if to_vm else (near, far)
        self.requests = Leg(site, True, of_client, of_server, client.syn.next_seq)
        self.answers = Leg(site, False, of_server, of_client, server.syn.next_seq)
        site.worker.cache.add_stream(
            key,
            self.id,
            self.reach,
            cache.end_of(vm.syn, peer.syn, vm.scale_with(peer), window),
            cache.end_of(peer.syn, vm.syn, peer.scale_with(vm), window),
        )
        site.tag.share.join()
        site.lane.share.join()

    def leg(self, from_client: bool) -> Leg:
        return self.requests if from_client else self.answers

    def cover(self, tunnel: Tunnel) -> None:
        covered = Covered(self, tunnel)
        self.requests.covered = self.answers.covered = covered
        covered.flush(True)

    def replace(self, leg: Leg, old: int, new: int) -> None:
        """So many bytes of a leg's plain text will be sent in the place of others."""
        if leg.covered is None:
            leg.skew += old - new
            self.tell_skews()
        elif old != new:
            leg.covered.tunnel.forget_lengths(leg.from_client)
            leg.covered.flush(not new)

    def tell_skews(self) -> None:
        skews = self.leg(self.to_vm).skew, self.leg(not self.to_vm).skew
        if skews != self._skews:
            self._skews = skews
            self._site.worker.cache.set_skews(self.id, skews[0], skews[1])

    @property
    def is_skewed(self) -> bool:
        """Whether each end has bytes of its own, and so needs the gate."""
        return self._skews is not None

    def entry(self) -> cache.Entry:
        return self._site.worker.cache.entry(self._key)

    def stop_reading(self) -> None:
        self.requests.unwatch()
        self.answers.unwatch()

    def close(self) -> cache.Entry:
        """The sockets vanish. Each real end still has what the other has not got."""
        site = self._site
        last = site.worker.cache.remove(self._key, self.id)
        if self.is_skewed:
            site.worker.cache.drop_skews(self.id)
        self.requests.close()
        self.answers.close()
        site.tag.share.leave(last.held)
        site.lane.share.leave(last.held)
        return last
