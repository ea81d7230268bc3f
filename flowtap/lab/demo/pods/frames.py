"""The frames that the story's intruders read and forge. All are IPv4."""

import socket
import struct
from typing import NamedTuple, Self

from flowtap.monitor.gate.wire.craft import ipv4, with_checksum
from flowtap.monitor.gate.wire.packet import TCP, UDP, WRAP, ones_sum

EVERYONE = b"\xff" * 6
QUESTION, ANSWER = 1, 2
_IPV4, _ARP = b"\x08\x00", b"\x08\x06"
_OVER_ETHERNET = b"\x00\x01" + _IPV4 + b"\x06\x04"
_TCP = struct.Struct("!HHIIBBH4x")
_WINDOW = 512

End = tuple[str, int]


def arp(kind: int, mac: bytes, address: str, to_mac: bytes, target: str) -> bytes:
    """It says that ``address`` is at ``mac``."""
    ends = mac + socket.inet_aton(address) + to_mac + socket.inet_aton(target)
    return to_mac + mac + _ARP + _OVER_ETHERNET + kind.to_bytes(2) + ends


def answerer(frame: bytes) -> str | None:
    is_answer = frame[12:22] == _ARP + _OVER_ETHERNET + ANSWER.to_bytes(2)
    return socket.inet_ntoa(frame[28:32]) if is_answer else None


def datagram(mac: bytes, to_mac: bytes, source: End, target: End, text: bytes) -> bytes:
    body = struct.pack("!HHH2x", source[1], target[1], 8 + len(text)) + text
    ends = socket.inet_aton(source[0]), socket.inet_aton(target[0])
    return to_mac + mac + _IPV4 + ipv4(*ends, UDP, len(body)) + body


class Segment(NamedTuple):
    source: End
    target: End
    seq: int
    ack: int
    flags: int
    payload: bytes = b""
    options: bytes = b""

    @classmethod
    def read(cls, frame: bytes) -> Self | None:
        if frame[12:15] != _IPV4 + b"\x45" or frame[23] != TCP:
            return None
        port, to_port, seq, ack, words, flags, _ = _TCP.unpack_from(frame, 34)
        source, target = socket.inet_ntoa(frame[26:30]), socket.inet_ntoa(frame[30:34])
        start, end = 34 + 4 * (words >> 4), 14 + int.from_bytes(frame[16:18])
        rest = frame[start:end], frame[34 + _TCP.size : start]
        return cls((source, port), (target, to_port), seq, ack, flags, *rest)

    def answer(self, flags: int, payload: bytes = b"") -> "Segment":
        """What its sender expects next."""
        ack = (self.seq + len(self.payload)) % WRAP
        return Segment(self.target, self.source, self.ack, ack, flags, payload)

    def frame(self, mac: bytes, to_mac: bytes) -> bytes:
        ports, words = (self.source[1], self.target[1]), 5 + len(self.options) // 4
        body = _TCP.pack(*ports, self.seq, self.ack, words << 4, self.flags, _WINDOW)
        body += self.options + self.payload
        source, target = map(socket.inet_aton, (self.source[0], self.target[0]))
        body = with_checksum(body, 16, ones_sum(source + target) + TCP + len(body))
        return to_mac + mac + _IPV4 + ipv4(source, target, TCP, len(body)) + body
