"""The connections and fragments of one port, within its own and its project's quota."""

from typing import Final

from flowtap.monitor.gate.wire.connection import Connection
from flowtap.monitor.gate.wire.fragments import Fragments
from flowtap.monitor.gate.wire.packet import Key
from flowtap.monitor.gate.wire.site import Site

OVERDRAWN: Final = (
    "more buffered bytes than the port's share of the monitor; "
    "ask its operator for a larger --max-buffer-mib"
)
_BITS: Final = 1 << 19
_EVICTION_SECONDS: Final = 0.1


class Table:
    """Only what has ended gives way, so a flood cannot make the gate forget."""

    def __init__(self, site: Site) -> None:
        self.connections: dict[Key, Connection] = {}
        self.fragments = Fragments()
        self._site = site
        self._fragment_bytes = 0
        self._evicted_at = 0.0
        self._started: bytearray | None = None
        site.relieve = self._relieve

    def make_room(self, for_stream: bool, now: float) -> bool:
        if self._site.has_room(for_stream):
            return True
        if abs(now - self._evicted_at) > _EVICTION_SECONDS:
            self._evicted_at = now
            for connection in [c for c in self.connections.values() if c.is_over]:
                self.remove(connection, now)
        return self._site.has_room(for_stream)

    def add(self, connection: Connection) -> None:
        self.connections[connection.key] = connection
        self._site.charge(connections=1)

    def remove(self, connection: Connection, now: float) -> None:
        del self.connections[connection.key]
        connection.forget(now)
        self._site.charge(connections=-1)

    def charge_fragments(self) -> None:
        """Fragments give way first, and never take much from connections."""
        site = self._site
        while True:
            site.charge(size=self.fragments.size - self._fragment_bytes)
            size = self._fragment_bytes = self.fragments.size
            if not size or (
                size <= site.quota.max_bytes // 4 and not site.is_overdrawn
            ):
                return
            self.fragments.forget_oldest()

    def _relieve(self, now: float) -> None:
        self.charge_fragments()
        if self._site.is_overdrawn:
            max(self.connections.values(), key=lambda c: c.size).refuse(OVERDRAWN, now)

    def relieve_sockets(self, now: float) -> None:
        """Segments were dropped for a full share. End the streams that keep it full."""
        stuck = [(each.stuck_bytes(), each) for each in self.connections.values()]
        stuck.sort(key=lambda pair: pair[0])
        total = sum(size for size, _ in stuck)
        while total > self._site.tag.share.size // 8:
            size, connection = stuck.pop()
            total -= size
            connection.refuse(OVERDRAWN, now)

    def expire(self, now: float) -> None:
        for connection in [c for c in self.connections.values() if c.deadline < now]:
            if connection.is_idle(now):
                self.remove(connection, now)
        self.fragments.expire(now)
        self.charge_fragments()

    def clear(self, now: float) -> None:
        for connection in list(self.connections.values()):
            # The tag may be another port's by the time that Zeek answers.
            connection.veto()
            self.remove(connection, now)
        self.fragments = Fragments()
        self.charge_fragments()

    def note_start(self, key: Key) -> None:
        if self._started is None:
            self._started = bytearray(_BITS // 8)
        bit = hash(key[1:]) % _BITS
        self._started[bit >> 3] |= 1 << (bit & 7)

    def may_have_started(self, key: Key) -> bool:
        """Never false for a connection that began here, however long ago.

        So nobody can outwait the gate and then pass for an older connection.
        """
        bit = hash(key[1:]) % _BITS
        return bool(self._started and self._started[bit >> 3] >> (bit & 7) & 1)
