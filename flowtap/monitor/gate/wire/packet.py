"""Read the headers of a tagged frame."""

import struct
from typing import Final

from flowtap.monitor.gate.errors import Unanalysable

IPV4: Final = 0x0800
#: ARP, and the RARP by which a hypervisor announces a VM that has moved.
ARPS: Final = (0x0806, 0x8035)
IPV6: Final = 0x86DD
ICMP: Final = 1
TCP: Final = 6
UDP: Final = 17
ICMPV6: Final = 58
SCTP: Final = 132
FIN: Final = 1
SYN: Final = 2
RST: Final = 4
PSH: Final = 8
ACK: Final = 16
URG: Final = 32
WRAP: Final = 1 << 32
#: The types of an echo reply and of its request.
ECHOES: Final = {ICMP: (0, 8), ICMPV6: (129, 128)}

#: The lowest priority bit of the tag, in the frame's 15th byte: set if to the VM.
TO_VM: Final = 0x20
#: Linux's ``virtio_net_hdr``: the checksum and the segmenting that are still to do.
OFFLOAD: Final = struct.Struct("=BBHHHH")
NO_OFFLOAD: Final = bytes(OFFLOAD.size)
NEEDS_CHECKSUM: Final = 1

_TAGS: Final = (0x8100, 0x88A8)
_HOP_BY_HOP: Final = 0
_ROUTING: Final = 43
_FRAGMENT: Final = 44
_DESTINATION: Final = 60
_EXTENSIONS: Final = (_HOP_BY_HOP, _ROUTING, _DESTINATION)
_HOME_ADDRESS: Final = 0xC9
_ROUTER_ALERT: Final = b"\x94\x04\x00\x00"
_CHECKSUM_AT: Final = {TCP: 16, UDP: 6}

_ipv4: Final = struct.Struct("!BxHHHxBxx4s4s").unpack_from
_ipv6: Final = struct.Struct("!B3xHBx16s16s").unpack_from
_tcp: Final = struct.Struct("!HHIIBBH").unpack_from
_two_shorts: Final = struct.Struct("!HH").unpack_from

#: The guest's own VLAN, the protocol, then address and port of the VM and of its peer.
Key = tuple[int, int, bytes, int, bytes, int]


def ones_sum(data: bytes) -> int:
    """The Internet checksum's sum, in which 0xFFFF and 0 are the same number."""
    total = int.from_bytes(data) % 0xFFFF
    return (total << 8) % 0xFFFF if len(data) & 1 else total


def distance(later: int, earlier: int) -> int:
    """Between two sequence numbers. Negative if `later` is not."""
    return (later - earlier + WRAP // 2) % WRAP - WRAP // 2


class Packet:
    """A frame. `parse` fills in as many of the other fields as it can."""

    def __init__(self, frame: bytes, offload: bytes = NO_OFFLOAD) -> None:
        self.frame = frame
        self.offload = offload
        self.inbound = bool(frame[14] & TO_VM)
        self.inner_vlan = self.ethertype = self.protocol = 0
        self.src = self.dst = b""
        self.src_port = self.dst_port = 0
        #: Where the IP header, the transport header and the payload begin, and the end.
        self.network = self.transport = self.start = self.end = 0
        self.seq = self.ack = self.flags = self.window = 0
        #: Of a fragment: the datagram's id, the offset, and whether more follows.
        self.fragment: tuple[int, int, bool] | None = None
        #: Of an IPv6 fragment: the byte that names its fragment header.
        self.fragment_named_at = 0
        #: A header that makes receivers take it for another connection's.
        self.oddity = ""
        #: It came whole, and with no IP option or extension header.
        self.is_plain = True

    @property
    def tag(self) -> int:
        return (self.frame[14] & 0xF) << 8 | self.frame[15]

    @property
    def payload(self) -> bytes:
        return self.frame[self.start : self.end]

    @property
    def next_seq(self) -> int:
        """The sequence number that follows a TCP segment."""
        controls = 1 if self.flags & (SYN | FIN) else 0
        return (self.seq + self.end - self.start + controls) % WRAP

    @property
    def key(self) -> Key:
        """The same for both directions of a connection."""
        vlan, protocol = self.inner_vlan, self.protocol
        if self.inbound:
            return vlan, protocol, self.dst, self.dst_port, self.src, self.src_port
        return vlan, protocol, self.src, self.src_port, self.dst, self.dst_port

    def parse(self) -> "Packet":
        try:
            self._parse()
        except (struct.error, IndexError):
            raise Unanalysable("a truncated header") from None
        return self

    def _parse(self) -> None:
        frame, at = self.frame, 18
        ethertype = frame[16] << 8 | frame[17]
        if ethertype in _TAGS:
            tag, ethertype = _two_shorts(frame, at)
            self.inner_vlan, at = tag & 0xFFF, 22
        self.ethertype, self.network = ethertype, at
        if ethertype == IPV4:
            self._parse_ipv4(frame, at)
        elif ethertype == IPV6:
            self._parse_ipv6(frame, at)
        else:
            return
        if not self.transport <= self.end <= len(frame):
            raise Unanalysable("an IP length that does not fit the frame")
        if self.fragment is None:
            self._parse_transport(frame, self.transport)

    def _parse_ipv4(self, frame: bytes, at: int) -> None:
        first, length, ident, offset, self.protocol, self.src, self.dst = _ipv4(
            frame, at
        )
        if not 0x45 <= first <= 0x4F:
            raise Unanalysable("a malformed IPv4 header")
        self.transport, self.end = at + (first & 0xF) * 4, at + length
        if int.from_bytes(frame[at : self.transport]) % 0xFFFF:
            raise Unanalysable("a bad IP checksum")
        if first != 0x45:
            self.is_plain = False
            # Source routes change the destination. Only IGMP needs an option.
            options = frame[at + 20 : self.transport]
            if options != _ROUTER_ALERT and options.strip(b"\0\1"):
                self.oddity = "IPv4 options"
        if offset & 0x3FFF:
            self.fragment = ident, (offset & 0x1FFF) * 8, bool(offset & 0x2000)

    def _parse_ipv6(self, frame: bytes, at: int) -> None:
        first, length, kind, self.src, self.dst = _ipv6(frame, at)
        if first >> 4 != 6:
            raise Unanalysable("a malformed IPv6 header")
        named_at, at = at + 6, at + 40
        self.end = at + length
        for _ in range(4):
            if kind not in _EXTENSIONS:
                break
            after = at + 8 + frame[at + 1] * 8
            if kind == _ROUTING:
                self.oddity = "an IPv6 routing header"
            elif _has_home_address(frame[at + 2 : after]):
                self.oddity = "an IPv6 option that replaces the source address"
            kind, named_at, at = frame[at], at, after
        if kind in _EXTENSIONS:
            raise Unanalysable("too many IPv6 extension headers")
        if kind == _FRAGMENT:
            kind, offset, ident = struct.unpack_from("!BxHI", frame, at)
            self.fragment = ident, offset & 0xFFF8, bool(offset & 1)
            self.fragment_named_at, at = named_at, at + 8
        self.protocol, self.transport = kind, at
        self.is_plain = at == self.network + 40

    def _parse_transport(self, frame: bytes, at: int) -> None:
        protocol, self.start = self.protocol, at
        if protocol == TCP:
            (self.src_port, self.dst_port, self.seq, self.ack, words, self.flags,
             self.window) = _tcp(frame, at)  # fmt: skip
            self.start += (words >> 4) * 4
            if words < 0x50:
                raise Unanalysable("a malformed TCP header")
        elif protocol in (UDP, SCTP):
            self.src_port, self.dst_port = _two_shorts(frame, at)
            self.start += 8
        elif protocol in ECHOES:
            self.start += 8
            if frame[at] in ECHOES[protocol]:
                # The identifier ties a reply to its request.
                self.src_port = self.dst_port = _two_shorts(frame, at + 4)[0]
        if self.start > self.end:
            raise Unanalysable("a truncated header")

    def headers(self) -> "Packet":
        """A copy to keep, without the payload."""
        if self.end == self.start:
            return self
        kept = Packet(self.frame).parse()
        kept.frame, kept.end = self.frame[: self.start], self.start
        return kept

    def pseudo_header_sum(self, length: int) -> int:
        return int.from_bytes(self.src + self.dst) + self.protocol + length

    def verify(self) -> None:
        """Refuse a wrong checksum, and offloads that would change judged bytes."""
        checksum_at = _CHECKSUM_AT.get(self.protocol)
        if self.offload is not NO_OFFLOAD:
            flags, segmenting, _, _, start, offset = OFFLOAD.unpack(self.offload)
            if segmenting and self.end != len(self.frame):
                raise Unanalysable("bytes behind the end of an offloaded packet")
            if flags & NEEDS_CHECKSUM:
                own = start == self.transport and offset == checksum_at
                tunnelled = self.protocol != TCP and start >= self.start > 0
                if self.fragment or not (own or tunnelled):
                    raise Unanalysable("an offloaded checksum in the wrong place")
            return
        if checksum_at is None or self.fragment:
            return
        segment = self.frame[self.transport : self.end]
        if self.protocol == UDP and segment[6:8] == b"\0\0":
            return
        if (ones_sum(segment) + self.pseudo_header_sum(len(segment))) % 0xFFFF:
            raise Unanalysable("a bad checksum")

    def tcp_options(self) -> dict[int, bytes]:
        found: dict[int, bytes] = {}
        rest = self.frame[self.transport + 20 : self.start]
        while len(rest) >= 2 and rest[0]:
            length = 1 if rest[0] == 1 else max(rest[1], 2)
            found[rest[0]], rest = rest[2:length], rest[length:]
        return found

    def quoted(self) -> tuple[Key, bytes] | None:
        """The connection that an ICMP error is about, if it goes to its sender.

        With it comes what the error quotes of the transport header.
        """
        quote = self.frame[self.start : self.end]
        if self.ethertype == IPV4 and len(quote) >= 28:
            protocol, src, dst = quote[9], quote[12:16], quote[16:20]
            rest = quote[(quote[0] & 0xF) * 4 :]
        elif self.ethertype == IPV6 and len(quote) >= 48:
            protocol, src, dst, rest = quote[6], quote[8:24], quote[24:40], quote[40:]
        else:
            return None
        if src != self.dst or len(rest) < 8:
            return None
        src_port = dst_port = 0
        if protocol in (TCP, UDP, SCTP):
            src_port, dst_port = _two_shorts(rest)
        elif rest[0] in ECHOES.get(protocol, ()):
            src_port = dst_port = _two_shorts(rest, 4)[0]
        if self.inbound:
            return (self.inner_vlan, protocol, src, src_port, dst, dst_port), rest
        return (self.inner_vlan, protocol, dst, dst_port, src, src_port), rest


def _has_home_address(options: bytes) -> bool:
    at = 0
    while at < len(options) and options[at] != _HOME_ADDRESS:
        at += 2 + options[at + 1] if options[at] else 1
    return at < len(options)
