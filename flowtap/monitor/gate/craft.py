"""Make the frames that the gate sends in an endpoint's name."""

import struct
from collections.abc import Iterator

from flowtap.monitor.gate.packet import (
    ACK,
    FIN,
    IPV4,
    RST,
    SYN,
    TCP,
    TO_VM,
    Packet,
    ones_sum,
)

WRAP = 1 << 32
_HOPS = 64
_DONT_FRAGMENT = 0x4000


def with_checksum(header: bytes, at: int, more: int = 0) -> bytes:
    """Fill in the checksum at `at`, whatever is there now."""
    before, after = header[:at], header[at + 2 :]
    total = (ones_sum(before) + ones_sum(after) + more) % 0xFFFF
    return before + ((0xFFFF - total) % 0xFFFF).to_bytes(2) + after


def segment(
    like: Packet,
    seq: int,
    ack: int,
    flags: int,
    payload: bytes = b"",
    *,
    back: bool = False,
) -> bytes:
    """A TCP segment that goes the way `like` went, or `back` to its sender."""
    link = like.frame[: like.network]
    src, dst, ports = like.src, like.dst, (like.src_port, like.dst_port)
    if back:
        link = link[6:12] + link[:6] + link[12:14] + bytes([link[14] ^ TO_VM])
        link += like.frame[15 : like.network]
        src, dst, ports = dst, src, ports[::-1]
    window, options = 0, b""
    if not flags & RST:
        window, options = like.window, like.frame[like.transport + 20 : like.start]
    words = (5 + len(options) // 4) << 4
    tcp = struct.pack(
        "!HHIIBBH4x", *ports, seq % WRAP, ack % WRAP, words, flags, window
    )
    tcp += options + payload
    tcp = with_checksum(tcp, 16, like.pseudo_header_sum(len(tcp)))
    if like.ethertype == IPV4:
        ip = struct.pack("!BxH2xHBB2x", 0x45, 20 + len(tcp), _DONT_FRAGMENT, _HOPS, TCP)
        return link + with_checksum(ip + src + dst, 10) + tcp
    return link + struct.pack("!B3xHBB", 0x60, len(tcp), TCP, _HOPS) + src + dst + tcp


def segments(
    like: Packet, seq: int, flags: int, payload: bytes, size: int
) -> Iterator[bytes]:
    """Carry `payload` in pieces of `size` bytes, with any FIN on the last."""
    for at in range(0, len(payload) or 1, size):
        last = at + size >= len(payload)
        own_flags = flags if last else flags & ~FIN
        yield segment(like, seq + at, like.ack, own_flags, payload[at : at + size])


def rejection(packet: Packet) -> list[bytes]:
    """What a closed port would answer."""
    if packet.protocol != TCP or packet.flags & RST or packet.frame[0] & 1:
        return []
    if packet.flags & ACK:
        return [segment(packet, packet.ack, 0, RST, back=True)]
    # A SYN's data counts as not received, which every client accepts.
    length = 1 if packet.flags & SYN else packet.end - packet.start
    return [segment(packet, 0, packet.seq + length, RST | ACK, back=True)]


def abort(packet: Packet) -> list[bytes]:
    """Reset the sender of a segment that is dropped, and who was waiting for it."""
    answer = rejection(packet)
    if answer and not packet.flags & SYN:
        return [segment(packet, packet.seq, 0, RST), *answer]
    return answer
