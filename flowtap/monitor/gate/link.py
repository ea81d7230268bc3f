"""Receive and send tagged frames, with a kernel queue for each project and for probes.

So a flood overflows its own project's queue, at no cost to the gate's process.
"""

import ctypes
import errno
import logging
import socket
import struct
import threading
from collections.abc import Collection

from flowtap.model.monitor import PROBE_SOURCE, PROBE_TYPE
from flowtap.monitor.gate import ring
from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.packet import NEEDS_CHECKSUM, NO_OFFLOAD, OFFLOAD
from flowtap.monitor.gate.track import Track

try:
    from flowtap.monitor.gate import _relay
except ImportError:
    IS_COMPILED = False
else:
    IS_COMPILED = True

LOG = logging.getLogger(__name__)

QUEUE_BYTES = 2 << 20

_ETH_P_ALL = 3
_SOL_PACKET = 263
_ADD_MEMBERSHIP, _STATISTICS, _AUXDATA, _VNET_HDR, _IGNORE_OUTGOING = 1, 6, 8, 15, 23
_PROMISCUOUS = 1
_SO_ATTACH_FILTER, _SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 26, 32, 33
_RELAYED_AT_ONCE = 128
_LARGEST = 0x10000 + 128
_tag_of = struct.Struct("=16xHH").unpack_from
_tag = struct.Struct("!HH").pack

# Classic BPF: (operation, jump if true, jump if false, operand).
_Instruction = tuple[int, int, int, int]
_WORD, _SHORT, _AND, _EQUAL, _ABOVE, _AT_LEAST, _RETURN = 32, 40, 84, 21, 37, 53, 6
_VLAN_TAG, _VLAN_PRESENT = 0xFFFFF000 + 44, 0xFFFFF000 + 48
_TAKE, _LEAVE = (_RETURN, 0, 0, 1 << 20), (_RETURN, 0, 0, 0)
_MAX_RANGES = 256


def _sorting(probes: _Instruction, others: list[_Instruction]) -> list[_Instruction]:
    source = bytes.fromhex(PROBE_SOURCE.replace(":", ""))
    return [
        (_WORD, 0, 0, _VLAN_PRESENT),
        (_EQUAL, 0, 1, 0),
        _LEAVE,
        (_SHORT, 0, 0, 12),
        (_EQUAL, 0, 5, PROBE_TYPE),
        (_WORD, 0, 0, 6),
        (_EQUAL, 0, 3, int.from_bytes(source[:4])),
        (_SHORT, 0, 0, 10),
        (_EQUAL, 0, 1, int.from_bytes(source[4:])),
        probes,
        *others,
        _LEAVE,
    ]


def _ranges(tags: Collection[int]) -> list[tuple[int, int]]:
    """Cover the tags. The kernel limits a filter's size, so small gaps may close."""
    gap = 1
    while True:
        ranges: list[tuple[int, int]] = []
        for tag in sorted(tags):
            if ranges and tag - ranges[-1][1] <= gap:
                ranges[-1] = ranges[-1][0], tag
            else:
                ranges.append((tag, tag))
        if len(ranges) <= _MAX_RANGES:
            return ranges
        gap += 1


def _open(interface: str) -> socket.socket:
    try:
        socket.if_nametoindex(interface)
        opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    except PermissionError:
        raise GateError("opening an interface needs CAP_NET_RAW") from None
    except OSError as error:
        raise GateError(f"cannot open the interface {interface}: {error}") from None
    opened.setblocking(False)
    # Frames keep their offloads, so they need no checksum here and may exceed the MTU.
    opened.setsockopt(_SOL_PACKET, _VNET_HDR, 1)
    return opened


def _enlarge(opened: socket.socket, forced: int, capped: int) -> None:
    try:
        opened.setsockopt(socket.SOL_SOCKET, forced, QUEUE_BYTES)
    except PermissionError:
        opened.setsockopt(socket.SOL_SOCKET, capped, QUEUE_BYTES)


class Inlet:
    """One queue of received frames. It takes none until it is told which."""

    def __init__(self, interface: str, with_ring: bool = False) -> None:
        self._interface = interface
        self._socket = _open(interface)
        self._filter([_LEAVE])
        self._ring = ring.attach(self._socket) if with_ring and IS_COMPILED else None
        self._cursor = ring.Cursor()
        _enlarge(self._socket, _SO_RCVBUFFORCE, socket.SO_RCVBUF)
        self._socket.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        index = socket.if_nametoindex(interface)
        membership = struct.pack("iHH8x", index, _PROMISCUOUS, 0)
        self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
        self._socket.bind((interface, _ETH_P_ALL))
        self._buffer = memoryview(bytearray(_LARGEST))
        self._parts = (
            self.fileno(),
            self._ring or bytearray(),
            self._cursor,
            self._buffer,
        )

    @property
    def has_ring(self) -> bool:
        return self._ring is not None

    def fileno(self) -> int:
        return self._socket.fileno()

    def take_probes(self) -> None:
        self._filter(_sorting(_TAKE, []))

    def take_tags(self, tags: Collection[int]) -> None:
        program = [(_WORD, 0, 0, _VLAN_TAG), (_AND, 0, 0, 0xFFF)]
        for low, high in _ranges(tags):
            program += [(_AT_LEAST, 0, 2, low), (_ABOVE, 1, 0, high), _TAKE]
        self._filter(_sorting(_LEAVE, program))

    def _filter(self, program: list[_Instruction]) -> None:
        code = b"".join(struct.pack("HBBI", *step) for step in program)
        pinned = ctypes.create_string_buffer(code)
        pointer = struct.pack("HP", len(program), ctypes.addressof(pinned))
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, pointer)

    def receive(self) -> tuple[bytes, bytes] | None:
        """The next frame, with the tag that Linux took off, and its offloads."""
        if self._ring:
            length, tag, tag_type, _ = _relay.relay({}, self._parts, -1, 1)
            return self._unpack(length, tag, tag_type) if length else None
        try:
            length, side, _, _ = self._socket.recvmsg_into((self._buffer,), 64)
        except OSError:
            # Empty, or the link is down, or an offload that Linux cannot describe.
            return None
        return self._unpack(length, *_tag_of(side[0][2]))

    def relay(
        self, tracks: dict[bytes, Track], outlet: "Outlet"
    ) -> tuple[bytes, bytes] | None:
        """Like `receive`, but first send on some frames that have an open track."""
        length, tag, tag_type, unsent = _relay.relay(
            tracks, self._parts, outlet.fileno(), _RELAYED_AT_ONCE
        )
        if not length:
            return None
        frame, offload = self._unpack(length, tag, tag_type)
        if unsent:
            outlet.send([offload + frame])
            return None
        return frame, offload

    def _unpack(self, length: int, tag: int, tag_type: int) -> tuple[bytes, bytes]:
        buffer = self._buffer
        frame = b"".join((buffer[10:22], _tag(tag_type, tag), buffer[22:length]))
        if not (buffer[0] & NEEDS_CHECKSUM or buffer[1]):
            return frame, NO_OFFLOAD
        flags, segmenting, _, size, start, offset = OFFLOAD.unpack_from(buffer)
        flags &= NEEDS_CHECKSUM
        return frame, OFFLOAD.pack(flags, segmenting, 0, size, start + 4, offset)

    def check(self) -> None:
        """A socket does not follow the name to a new interface."""
        if not self._socket.getsockname()[0]:
            raise GateError(f"the interface {self._interface} is gone")

    def overflowed(self) -> int:
        """How many frames were lost since the last call."""
        counts = self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 8)
        cut, self._cursor.cut = self._cursor.cut, 0
        return int(struct.unpack("II", counts)[1] + cut)

    def clear_error(self) -> None:
        """Or it stays readable after the link was down. To read a ring clears none."""
        self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    def close(self) -> None:
        # Closing a packet socket sleeps for tens of milliseconds.
        threading.Thread(target=self._close, daemon=True).start()

    def _close(self) -> None:
        if self._ring:
            self._ring.close()
        self._socket.close()


class Outlet:
    def __init__(self, interface: str) -> None:
        self._interface = interface
        self._socket = _open(interface)
        _enlarge(self._socket, _SO_SNDBUFFORCE, socket.SO_SNDBUF)
        self._socket.bind((interface, 0))
        self._reported: set[int | None] = set()
        self.lost = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, frames: list[bytes]) -> None:
        """Each frame is preceded by its offloads."""
        send = self._socket.send
        for frame in frames:
            try:
                send(frame)
            except OSError as error:
                self._lose(error)

    def _lose(self, error: OSError) -> None:
        if error.errno in (errno.ENXIO, errno.ENODEV):
            raise GateError(f"the interface {self._interface} is gone")
        self.lost += 1
        if error.errno not in self._reported:
            self._reported.add(error.errno)
            too_long = error.errno == errno.EMSGSIZE
            advice = "; raise its MTU to that of the watched ports" if too_long else ""
            LOG.warning("cannot send on %s: %s%s", self._interface, error, advice)
