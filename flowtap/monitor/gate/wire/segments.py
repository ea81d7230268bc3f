"""Say what to make of a stream's segments that the flow cache would not take. Pure."""

import enum
from typing import Final

from flowtap.monitor.gate.errors import Stray, Unanalysable
from flowtap.monitor.gate.wire.cache import Entry
from flowtap.monitor.gate.wire.packet import (
    ACK,
    FIN,
    ICMP,
    RST,
    URG,
    Packet,
    distance,
)

OUTSIDE: Final = "a segment outside the window"
# A network may deliver a copy of a segment late, but not this many bytes late.
_LATEST: Final = 64 << 20


class Fate(enum.Enum):
    #: It belongs in the stand-in socket.
    STREAM = enum.auto()
    #: Its receiver has no use for it.
    OLD = enum.auto()
    FAR_AHEAD = enum.auto()
    RESET = enum.auto()
    #: Past what has come. Its receiver decides, by asking the sender.
    DOUBTFUL_RESET = enum.auto()


def check_syn(packet: Packet, from_client: bool, syn: Packet) -> None:
    if packet.flags & (FIN | RST | URG):
        raise Stray("a SYN with contradictory flags")
    if from_client == bool(packet.flags & ACK):
        raise Stray("a SYN out of turn")
    if not from_client and packet.ack != syn.next_seq:
        raise Stray("an answer to another SYN")


def fate_of(packet: Packet, entry: Entry, reach: int, skew: int | None) -> Fate:
    """The conditions for STREAM are those of ``read_stream`` in ``cache.bpf.c``.

    ``skew`` is that of the sender's leg, if the gate ends its TLS.
    """
    sender, receiver = entry.sender(packet.inbound), entry.sender(not packet.inbound)
    arrived = receiver.ack + (skew or 0)
    if packet.flags & RST:
        ahead = distance(packet.seq, arrived)
        if not 0 <= ahead <= reach:
            return Fate.OLD
        is_exact = skew is not None or distance(packet.seq, sender.next) <= 0
        return Fate.RESET if is_exact else Fate.DOUBTFUL_RESET
    ahead = distance(packet.next_seq, arrived)
    if ahead > reach:
        return Fate.FAR_AHEAD
    if ahead < -_LATEST:
        raise Stray(OUTSIDE)
    if ahead < -reach:
        return Fate.OLD
    if packet.flags & (URG | ACK) != ACK:
        raise Unanalysable(
            "urgent data" if packet.flags & URG else "data without an ACK"
        )
    if distance(packet.ack, receiver.sent) > 0:
        raise Unanalysable("a gap: bytes were acknowledged that the gate never saw")
    return Fate.STREAM


def mtu_in(error: Packet) -> int:
    """The largest IPv4 packet by an ICMP error, or 0 if it names none."""
    head = error.frame[error.transport : error.start]
    if error.protocol == ICMP:
        return int.from_bytes(head[6:]) if head[:2] == b"\3\4" else 0
    # A stand-in's IPv4 header is 20 bytes shorter than the one on the wire.
    return min(max(int.from_bytes(head[4:]), 1280), 65_000) - 20 if head[0] == 2 else 0
