"""The two stand-in sockets of a connection, and their entry in the flow cache."""

from collections.abc import Callable
from socket import SHUT_WR, SocketType
from typing import Final

from flowtap.monitor.gate.wire import cache
from flowtap.monitor.gate.wire.handshake import Offer
from flowtap.monitor.gate.wire.packet import WRAP
from flowtap.monitor.gate.wire.site import Site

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
        #: Whether its bytes wait for the inspector.
        self.waits = False
        self.is_watched = False
        self.has_ended = False
        self._site, self._source, self._sink = site, source, sink
        self._recv, self._send = source.recv, sink.send
        self._first, self._written = seq, 0
        self._unsent: list[bytes] = []

    @property
    def next_seq(self) -> int:
        """Behind all that it was given to send."""
        return (self._first + self._written + self.has_ended) % WRAP

    def watch(self, pump: Callable[["Leg", float], bool]) -> None:
        def ready(now: float) -> None:
            pump(self, now)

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
            return None
        if not data:
            self.unwatch()
        return data

    def send(self, data: bytes) -> None:
        """No bytes stand for the FIN."""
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


class Stream:
    def __init__(self, site: Site, key: bytes, client: Offer, server: Offer) -> None:
        self._site, self._key = site, key
        to_vm = client.syn.inbound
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

    def entry(self) -> cache.Entry:
        return self._site.worker.cache.entry(self._key)

    def stop_reading(self) -> None:
        self.requests.unwatch()
        self.answers.unwatch()

    def close(self) -> cache.Entry:
        """The sockets vanish. Each real end still has what the other has not got."""
        site = self._site
        last = site.worker.cache.remove(self._key, self.id)
        self.requests.close()
        self.answers.close()
        site.tag.share.leave(last.held)
        site.lane.share.leave(last.held)
        return last
