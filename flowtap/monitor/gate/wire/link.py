"""Receive the frames that the flow cache gives to Python, and send frames."""

import ctypes
import errno
import logging
import socket
import struct
import threading
from typing import Final

from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.wire.packet import (
    NEEDS_CHECKSUM,
    NO_OFFLOAD,
    OFFLOAD,
    Packet,
)

LOG: Final = logging.getLogger(__name__)

QUEUE_BYTES: Final = 2 << 20
SO_SNDBUFFORCE: Final = 32
SO_RCVBUFFORCE: Final = 33

_ETH_P_ALL: Final = 3
_SO_ATTACH_FILTER: Final = 26
_SOL_PACKET: Final = 263
_ADD_MEMBERSHIP: Final = 1
_STATISTICS: Final = 6
_AUXDATA: Final = 8
_VNET_HDR: Final = 15
_IGNORE_OUTGOING: Final = 23
_PROMISCUOUS: Final = 1
_LARGEST: Final = 0x10000 + 128
_PROGRAM: Final = struct.Struct("HP")
_tag_of: Final = struct.Struct("=16xHH").unpack_from
_tag: Final = struct.Struct("!HH").pack
_buffer: Final = memoryview(bytearray(_LARGEST))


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
    try:
        for option in (SO_SNDBUFFORCE, SO_RCVBUFFORCE):
            opened.setsockopt(socket.SOL_SOCKET, option, QUEUE_BYTES)
    except PermissionError:
        raise GateError("the gate needs CAP_NET_ADMIN") from None
    return opened


def _take_only(opened: socket.socket, mark: int) -> None:
    # Classic BPF: load the mark, compare it, and take all of the frame or none.
    steps = (32, 0, 0, 0xFFFFF014), (21, 0, 1, mark), (6, 0, 0, 1 << 20), (6, 0, 0, 0)
    code = b"".join([struct.pack("HBBI", *step) for step in steps])
    # The code lies behind the header that points to it, so it lives through the call.
    # Compiled Python would free a buffer of its own right after taking its address.
    size = _PROGRAM.size
    program = ctypes.create_string_buffer(bytes(size) + code)
    _PROGRAM.pack_into(program, 0, len(steps), ctypes.addressof(program) + size)
    opened.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, memoryview(program)[:size])


class Inlet:
    """The frames with one mark. A flood overflows its own queue, in the kernel."""

    def __init__(self, interface: str, mark: int) -> None:
        self._socket = _open(interface)
        _take_only(self._socket, mark)
        self._socket.setsockopt(_SOL_PACKET, _AUXDATA, 1)
        self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        self._socket.bind((interface, _ETH_P_ALL))

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self) -> Packet | None:
        """The next frame, with the tag that Linux took off."""
        try:
            length, side, _, _ = self._socket.recvmsg_into((_buffer,), 64)
        except OSError:
            # Empty, or the link is down, or an offload that Linux cannot describe.
            return None
        tag, tag_type = _tag_of(side[0][2])
        frame = b"".join((_buffer[10:22], _tag(tag_type, tag), _buffer[22:length]))
        if not (_buffer[0] & NEEDS_CHECKSUM or _buffer[1]):
            return Packet(frame)
        flags, segmenting, _, size, start, offset = OFFLOAD.unpack_from(_buffer)
        flags &= NEEDS_CHECKSUM
        return Packet(
            frame, OFFLOAD.pack(flags, segmenting, 0, size, start + 4, offset)
        )

    def overflowed(self) -> int:
        """How many frames were lost since the last call."""
        counts = self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 8)
        return int(struct.unpack("II", counts)[1])

    def close(self) -> None:
        # Closing a packet socket sleeps for tens of milliseconds.
        threading.Thread(target=self._socket.close, daemon=True).start()


class Outlet:
    def __init__(self, interface: str) -> None:
        self._interface = interface
        self._socket = _open(interface)
        self._socket.bind((interface, 0))
        self._reported: set[int | None] = set()
        self.device = socket.if_nametoindex(interface)
        self.lost = 0

    def hear_all(self) -> None:
        """Keep the interface promiscuous, since the frames are for other machines."""
        membership = struct.pack("iHH8x", self.device, _PROMISCUOUS, 0)
        self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)

    def check(self) -> None:
        """A socket does not follow the name to a new interface."""
        if not self._socket.getsockname()[0]:
            raise GateError(f"the interface {self._interface} is gone")

    def send(self, frames: list[bytes]) -> None:
        """Each frame is preceded by its offloads."""
        for frame in frames:
            try:
                self._socket.send(frame)
            except OSError as error:
                self._lose(error)

    def send_made(self, frames: list[bytes]) -> None:
        self.send(sendable(frames))

    def _lose(self, error: OSError) -> None:
        self.lost += 1
        if error.errno not in self._reported:
            self._reported.add(error.errno)
            too_long = error.errno == errno.EMSGSIZE
            advice = "; raise its MTU to that of the watched ports" if too_long else ""
            LOG.warning("cannot send on %s: %s%s", self._interface, error, advice)


def sendable(frames: list[bytes]) -> list[bytes]:
    """Frames that the gate made are complete."""
    return [NO_OFFLOAD + frame for frame in frames]
