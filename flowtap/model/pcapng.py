"""Write the blocks of a pcapng file with one Ethernet interface."""

import struct
from collections.abc import Iterator

_SECTION, _INTERFACE, _STATISTICS, _PACKET = 0x0A0D0D0A, 1, 5, 6
_BYTE_ORDER, _ETHERNET = 0x1A2B3C4D, 1
_NAME = _FLAGS = 2
_DROPPED = 5


def header(name: str) -> bytes:
    section = _block(_SECTION, struct.pack("<IHHq", _BYTE_ORDER, 1, 0, -1))
    interface = struct.pack("<HxxI", _ETHERNET, 1 << 18) + _option(_NAME, name.encode())
    return section + _block(_INTERFACE, interface)


def packet(frame: bytes, seconds: float, is_inbound: bool) -> bytes:
    head = _moment(seconds) + struct.pack("<II", len(frame), len(frame))
    flags = _option(_FLAGS, struct.pack("<I", 1 if is_inbound else 2))
    return _block(_PACKET, head + _padded(frame) + flags)


def statistics(seconds: float, dropped: int) -> bytes:
    count = _option(_DROPPED, struct.pack("<Q", dropped))
    return _block(_STATISTICS, _moment(seconds) + count)


def blocks(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        start, at = at, at + struct.unpack_from("<I", data, at + 4)[0]
        yield data[start:at]


def _moment(seconds: float) -> bytes:
    """After the number of the interface."""
    return struct.pack("<III", 0, *divmod(int(seconds * 1e6), 1 << 32))


def _option(code: int, value: bytes) -> bytes:
    """As the only one."""
    return struct.pack("<HH", code, len(value)) + _padded(value) + bytes(4)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _block(kind: int, body: bytes) -> bytes:
    length = struct.pack("<I", 12 + len(body))
    return struct.pack("<I", kind) + length + body + length
