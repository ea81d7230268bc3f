"""Hand a switch's port one large TCP frame, as a guest with TSO does."""

import contextlib
import struct
import sys

from scapy.layers.inet import TCP

from tests.harness import frames
from tests.harness.tenant import OPEN_TCP

_NEEDS_CHECKSUM, _GSO_TCPV4 = 1, 1
_TCP_START, _HEADERS, _CHECKSUM_OFFSET = 34, 54, 16

# 263 and 15 are SOL_PACKET and PACKET_VNET_HDR.
_SEND = """
import socket, sys, time
raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
raw.setsockopt(263, 15, 1)
raw.bind(("tso0", 0))
for _ in range(int(sys.argv[2])):
    raw.send(bytes.fromhex(sys.argv[1]))
    time.sleep(0.05)
"""


@contextlib.contextmanager
def tso(node, sender):
    """Yields a function that sends such frames as if from the sender's tap device.

    The lab's own devices cut them up before the switch sees them.
    """
    commands = [
        "ip link add tso0 up type veth peer name tso1",
        "ip link set tso1 up",
        "tc qdisc add dev tso1 ingress",
        "tc filter add dev tso1 ingress protocol ip u32 match u32 0 0"
        f" action mirred ingress redirect dev tap{sender.port_id[:11]}",
    ]

    def send(recipient, segments, times=1):
        """Return the payload of each segment."""
        size = sender.mtu - 40
        payloads = [frames.token(size) for _ in range(segments)]
        frame = bytes(
            frames.ether(sender, recipient)
            / frames.ip(sender, recipient, flags="DF")
            / TCP(sport=40000, dport=OPEN_TCP, flags="A")
            / b"".join(payloads)
        )
        header = struct.pack(
            "BBHHHH",
            *(_NEEDS_CHECKSUM, _GSO_TCPV4, _HEADERS, size),
            *(_TCP_START, _CHECKSUM_OFFSET),
        )
        words = [(header + frame).hex(), str(times)]
        node.check_at_datapath([sys.executable, "-IS", "-c", _SEND, *words])
        return payloads

    node.check_at_datapath(["sh", "-ec", "\n".join(commands)])
    try:
        yield send
    finally:
        node.check_at_datapath(["ip", "link", "del", "tso0"])
