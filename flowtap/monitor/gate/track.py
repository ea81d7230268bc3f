"""What the compiled loop knows of one direction of a connection."""

import ctypes

from flowtap.monitor.gate.packet import TO_VM, Packet


class Track(ctypes.Structure):
    """As ``struct track`` in ``_relay.c``. Frames pass there while it is open."""

    _fields_ = [
        ("frames", ctypes.c_uint64),
        ("bytes", ctypes.c_uint64),
        # The sender's next byte, and the last that it acknowledged.
        ("next", ctypes.c_uint32),
        ("ack", ctypes.c_uint32),
        ("open", ctypes.c_bool),
    ]


def name_of(packet: Packet) -> bytes:
    tag = bytes((packet.frame[14] & (TO_VM | 0xF), packet.frame[15]))
    ports = packet.frame[packet.transport : packet.transport + 4]
    return b"".join((tag, packet.src, packet.dst, ports))
