"""Keep connections that nobody parses away from Zeek, and from Python.

A connection is *opaque* once Zeek has said that it has no analyzer for it. The next
frame in each direction is judged and shown as usual, and opens a track on which later
ones pass. Every count ends all tracks, so Zeek and the gate keep seeing samples.
"""

from collections import Counter

from flowtap.monitor.gate.batch import Batch
from flowtap.monitor.gate.connection import Connection
from flowtap.monitor.gate.packet import ACK, FIN, RST, SYN, Packet
from flowtap.monitor.gate.track import Track, name_of
from flowtap.monitor.gate.zeek import question


def show_unless_opaque(connection: Connection, packet: Packet, batch: Batch) -> None:
    is_plain = packet.flags & (SYN | FIN | RST | ACK) == ACK and not connection.closed
    if connection.opaque and is_plain:
        if connection.has_track(packet):
            return
        batch.opaque = connection, packet
    batch.shown.append(packet.frame)
    may_be_opaque = is_plain and not (connection.opaque or packet.inner_vlan)
    if may_be_opaque and connection.has_grown(packet):
        batch.shown.append(question(packet.tag, connection.key, connection.serial))


class Bypass:
    """The tracks of one queue."""

    def __init__(self) -> None:
        self.tracks: dict[bytes, Track] = {}
        self._opened: list[tuple[int, Connection, Track]] = []

    def admit(self, connection: Connection, packet: Packet) -> None:
        track = self.tracks[name_of(packet)] = connection.open_track(packet)
        self._opened.append((packet.tag, connection, track))

    def settle(self) -> tuple[Counter[int], int]:
        """End all tracks. Return the frames that passed, by tag, and their bytes."""
        frames, size = Counter[int](), 0
        for tag, connection, track in self._opened:
            connection.close_tracks()
            frames[tag] += track.frames
            size += track.bytes
        self.tracks.clear()
        self._opened.clear()
        return frames, size
