"""Memory into which Linux writes a socket's frames, so that reading takes no call.

Only ``_relay.c`` reads it, since Python has no memory barriers. A frame that is too
long for its slot waits in the socket's queue, and the slot keeps its place.
"""

import ctypes
import mmap
import socket
import struct

SLOT_BYTES = 2048
SLOTS = 2048

_SOL_PACKET = 263
_RX_RING, _COPY_THRESHOLD, _VERSION = 5, 7, 10
# Version 3 hands frames over by the block, a millisecond late or more.
_VERSION_2 = 1


class Cursor(ctypes.Structure):
    """As ``struct cursor`` in ``_relay.c``."""

    _fields_ = [
        ("offset", ctypes.c_uint32),
        # Long frames that were lost because the socket's queue was full.
        ("cut", ctypes.c_uint32),
    ]


def attach(unbound: socket.socket) -> mmap.mmap | None:
    """None if Linux has no memory for it. The socket's queue then serves alone."""
    size, block = SLOTS * SLOT_BYTES, mmap.PAGESIZE
    unbound.setsockopt(_SOL_PACKET, _VERSION, _VERSION_2)
    unbound.setsockopt(_SOL_PACKET, _COPY_THRESHOLD, 1)
    layout = struct.pack("IIII", block, size // block, SLOT_BYTES, SLOTS)
    try:
        unbound.setsockopt(_SOL_PACKET, _RX_RING, layout)
    except OSError:
        return None
    return mmap.mmap(unbound.fileno(), size)
