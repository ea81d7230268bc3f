"""Frames by which the gate speaks to ``gate.zeek``. They have no tag, unlike a VM's."""

from ipaddress import ip_address
from typing import Final

from flowtap.monitor.gate.wire.packet import Key, Packet

_UNTAGGED: Final = bytes(12) + b"\x88\xb6"
#: Ends a batch.
MARK: Final = _UNTAGGED + bytes(3)


def _frame(*words: object) -> bytes:
    return _UNTAGGED + " ".join(map(str, words)).encode()


def opaque(tag: int, key: Key, serial: int) -> bytes:
    """Asks whether no analyzer reads a TCP connection. Only yes is answered."""
    _, _, own, own_port, peer, peer_port = key
    ends = ip_address(own), own_port, ip_address(peer), peer_port
    return _frame("opaque", tag, *ends, f"{serial:016x}")


def speaks_http(syn: Packet) -> bytes:
    """Says so of the SYN that follows. By itself Zeek goes by ports and by methods."""
    return _frame("http", ip_address(syn.src), ip_address(syn.dst), syn.dst_port)
