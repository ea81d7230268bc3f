"""Make the frames that the gate sends in an endpoint's name."""

import struct
from collections.abc import Iterator
from typing import Final

from flowtap.monitor.gate.wire.packet import (
    ACK,
    FIN,
    IPV4,
    RST,
    SYN,
    TCP,
    TO_VM,
    UDP,
    WRAP,
    Packet,
    ones_sum,
)

_HOPS: Final = 64
_DONT_FRAGMENT: Final = 0x4000
_tcp: Final = struct.Struct("!HHIIBBH4x").pack
_ipv4: Final = struct.Struct("!BBH2xHBB2x4s4s").pack
_ipv6: Final = struct.Struct("!4sHBB16s16s").pack


def with_checksum(header: bytes, at: int, more: int = 0) -> bytes:
    """Fill in the checksum at `at`, whatever is there now."""
    before, after = header[:at], header[at + 2 :]
    total = (ones_sum(before + after) + more) % 0xFFFF
    return before + ((0xFFFF - total) % 0xFFFF).to_bytes(2) + after


def ipv4(
    src: bytes, dst: bytes, protocol: int, length: int, hops: int = _HOPS
) -> bytes:
    """The header for so many bytes."""
    header = _ipv4(0x45, 0, 20 + length, _DONT_FRAGMENT, hops, protocol, src, dst)
    return with_checksum(header, 10)


def segment(
    like: Packet,
    seq: int,
    ack: int,
    flags: int,
    payload: bytes = b"",
    *,
    back: bool = False,
    options: bytes = b"",
    summed: bool = True,
) -> bytes:
    """A TCP segment that goes the way `like` went, or `back` to its sender."""
    src_port, dst_port = like.src_port, like.dst_port
    if back:
        src_port, dst_port = dst_port, src_port
    window = 0 if flags & RST else like.window
    words = (5 + len(options) // 4) << 4
    tcp = _tcp(src_port, dst_port, seq % WRAP, ack % WRAP, words, flags, window)
    tcp += options + payload
    if summed:
        tcp = with_checksum(tcp, 16, like.pseudo_header_sum(len(tcp)))
    return _framed(like, TCP, tcp, back)


def answer(question: Packet, payload: bytes) -> bytes:
    """A UDP datagram back to the sender."""
    length = 8 + len(payload)
    udp = struct.pack("!HHH2x", question.dst_port, question.src_port, length) + payload
    udp = with_checksum(udp, 6, question.pseudo_header_sum(length))
    if udp[6:8] == b"\0\0":
        udp = udp[:6] + b"\xff\xff" + payload
    return _framed(question, UDP, udp, True)


def _framed(like: Packet, protocol: int, body: bytes, back: bool) -> bytes:
    link, src, dst = like.frame[: like.network], like.src, like.dst
    if back:
        link = link[6:12] + link[:6] + link[12:14] + bytes([link[14] ^ TO_VM])
        link += like.frame[15 : like.network]
        src, dst = dst, src
    if like.ethertype == IPV4:
        return link + ipv4(src, dst, protocol, len(body)) + body
    return link + _ipv6(b"\x60\0\0\0", len(body), protocol, _HOPS, src, dst) + body


def bare_syn(syn: Packet, options: bytes) -> bytes:
    """It with only these options, no data and no ECN. Hops and class stay its own."""
    words, flags = (5 + len(options) // 4) << 4, syn.flags & (SYN | ACK)
    tcp = _tcp(syn.src_port, syn.dst_port, syn.seq, syn.ack, words, flags, syn.window)
    tcp += options
    tcp = with_checksum(tcp, 16, syn.pseudo_header_sum(len(tcp)))
    frame, at = syn.frame, syn.network
    if syn.ethertype == IPV4:
        kind, hops, length = frame[at + 1] & 0xFC, frame[at + 8], 20 + len(tcp)
        ip = _ipv4(0x45, kind, length, _DONT_FRAGMENT, hops, TCP, syn.src, syn.dst)
        return frame[:at] + with_checksum(ip, 10) + tcp
    ip = _ipv6(frame[at : at + 4], len(tcp), TCP, frame[at + 7], syn.src, syn.dst)
    return frame[:at] + ip + tcp


def segments(like: Packet, size: int) -> Iterator[bytes]:
    """A segment made plain, in pieces of `size` bytes, with any FIN on the last."""
    payload, options = like.payload, like.frame[like.transport + 20 : like.start]
    for at in range(0, len(payload) or 1, size):
        flags = like.flags if at + size >= len(payload) else like.flags & ~FIN
        piece = payload[at : at + size]
        yield segment(like, like.seq + at, like.ack, flags, piece, options=options)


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
