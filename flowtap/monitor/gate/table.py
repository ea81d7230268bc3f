"""The connections and fragments of one port, within its own and its project's quota."""

from flowtap.monitor.gate.connection import Connection
from flowtap.monitor.gate.fragments import Fragments
from flowtap.monitor.gate.packet import Key
from flowtap.monitor.gate.quota import Quota

_BITS = 1 << 19


class Table:
    """Nothing is evicted to make room, so a flood cannot make the gate forget."""

    def __init__(self, project: Quota) -> None:
        self.connections: dict[Key, Connection] = {}
        self.fragments = Fragments()
        self.quota = Quota()
        self._project = project
        self._fragment_bytes = 0
        self._started: bytearray | None = None

    @property
    def full(self) -> bool:
        own, project = self.quota, self._project
        return (
            own.connections >= own.max_connections
            or project.connections >= project.max_connections
        )

    @property
    def overdrawn(self) -> bool:
        own, project = self.quota, self._project
        return own.bytes > own.max_bytes or project.bytes > project.max_bytes

    def add(self, connection: Connection) -> None:
        self.connections[connection.key] = connection
        self.quota.connections += 1
        self._project.connections += 1

    def remove(self, connection: Connection, now: float) -> None:
        del self.connections[connection.key]
        connection.judged.close(now)
        connection.close_tracks()
        connection.unfollow()
        self.charge(connection.measure())
        self.quota.connections -= 1
        self._project.connections -= 1

    def charge(self, change: int) -> None:
        self.quota.bytes += change
        self._project.bytes += change

    def charge_fragments(self) -> None:
        """Fragments give way first, and never take much from connections."""
        while True:
            self.charge(self.fragments.size - self._fragment_bytes)
            size = self._fragment_bytes = self.fragments.size
            if not size or (size <= self.quota.max_bytes // 4 and not self.overdrawn):
                return
            self.fragments.forget_oldest()

    def largest(self) -> Connection:
        return max(self.connections.values(), key=lambda connection: connection.size)

    def expire(self, now: float) -> None:
        for connection in [c for c in self.connections.values() if c.deadline < now]:
            self.remove(connection, now)
        self.fragments.expire(now)
        self.charge_fragments()

    def clear(self, now: float) -> None:
        for connection in list(self.connections.values()):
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
