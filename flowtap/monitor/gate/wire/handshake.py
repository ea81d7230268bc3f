"""What an end offers in its SYN, as far as a stand-in socket can go on with it."""

from typing import Final

from flowtap.monitor.gate.wire import craft
from flowtap.monitor.gate.wire.packet import IPV4, Packet

MSS: Final = 2
WINDOW_SCALE: Final = 3
SACK: Final = 4
_NOTHING: Final = 1
_LARGEST_SCALE: Final = 14


class Offer:
    """`frame` goes on in the SYN's place, so the ends agree on nothing else.

    Timestamps, ECN, Fast Open and Multipath TCP would each need state that the gate
    does not have. Both ends do without them unasked, and send a SYN's data again.
    """

    def __init__(self, syn: Packet) -> None:
        found = syn.tcp_options()
        size, scale = found.get(MSS, b""), found.get(WINDOW_SCALE, b"")
        self.syn = syn.headers()
        self.mss = 536 if syn.ethertype == IPV4 else 1220
        if len(size) == 2:
            self.mss = int.from_bytes(size) or self.mss
        self.scale = min(scale[0], _LARGEST_SCALE) if len(scale) == 1 else None
        self.has_sack = found.get(SACK) == b""
        options = bytes([MSS, 4]) + self.mss.to_bytes(2)
        if self.scale is not None:
            options += bytes([_NOTHING, WINDOW_SCALE, 3, self.scale])
        if self.has_sack:
            options += bytes([_NOTHING, _NOTHING, SACK, 2])
        self.frame = craft.bare_syn(syn, options)

    def scale_with(self, other: "Offer") -> int:
        """Windows are scaled only if both ends offer it."""
        return 0 if self.scale is None or other.scale is None else self.scale
