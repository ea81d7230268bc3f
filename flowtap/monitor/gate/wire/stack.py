"""The kernel's TCP stack, behind a veth pair, and the sockets that stand in for ends.

``TCP_REPAIR`` makes a socket that is established without a handshake, at the sequence
numbers that it is given. Its far address and port spell its id, by which
``cache.bpf.c`` finds the flow.
"""

import errno
import random
import socket
import struct
import subprocess
import zlib
from socket import SocketType
from typing import Final

from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.wire import craft
from flowtap.monitor.gate.wire.handshake import MSS, SACK, WINDOW_SCALE, Offer
from flowtap.monitor.gate.wire.link import SO_RCVBUFFORCE, SO_SNDBUFFORCE, Outlet
from flowtap.monitor.gate.wire.packet import ICMP, IPV4, TCP, distance

#: The local port of every stand-in.
PORT: Final = 61001

_REPAIR: Final = 19
_QUEUE: Final = 20
_QUEUE_SEQ: Final = 21
_OPTIONS: Final = 22
_WINDOW: Final = 29
_RECEIVED: Final = 1
_SENT: Final = 2
# The flow cache bounds what a socket is given, so its own buffers need never fill.
_BUFFER_BYTES: Final = 1 << 28
_OWN_SCALE: Final = 7
# A socket that is closed, also by the process's death, is gone at once.
_NO_LINGER: Final = struct.pack("ii", 1, 0)
_SERIALS: Final = 1 << 19
_FAMILY: Final = int(socket.AF_INET)
_KIND: Final = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
_option: Final = struct.Struct("IHH").pack
_window: Final = struct.Struct("IIIII").pack


def _run(*argv: str, script: str = "", check: bool = True) -> None:
    try:
        done = subprocess.run(argv, input=script, capture_output=True, text=True)
    except FileNotFoundError:
        raise GateError(
            f"cannot find {argv[0]}; install iproute2 and ethtool"
        ) from None
    if check and done.returncode:
        said = "; ".join(done.stderr.splitlines())
        raise GateError(f"cannot make a veth pair, which needs CAP_NET_ADMIN: {said}")


class Stack:
    def __init__(self, interface: str, worker: int) -> None:
        """It takes the place of one that an earlier gate left."""
        name = self._name = f"ft{zlib.crc32(interface.encode()):08x}{worker:x}"
        self.side = f"{name}s"
        self.close()
        pair = f"link add {name} mtu 65535 type veth peer {self.side} mtu 65535"
        _run("ip", "-batch", "-", script=pair)
        self.device = socket.if_nametoindex(name)
        self.side_device = socket.if_nametoindex(self.side)
        #: A /16 of the reserved 240.0.0.0/4.
        self.network = (0xF000 + self.device % 0xFFF) << 16
        self._own = self._address(1), PORT
        # The real sender's congestion control already paces what the sockets send.
        script = f"""
            link set {name} arp off up
            link set {self.side} arp off up
            address add {self._address(1)}/32 dev {name} scope link
            route add {self._address(0)}/16 via {self._address(2)} dev {name} onlink \
                initcwnd 4096 congctl reno"""
        _run("ip", "-batch", "-", script=script)
        # So it finishes the checksums that senders have left to their devices.
        _run("ethtool", "--offload", self.side, "tx", "off")
        self._inward = Outlet(self.side)
        self._serial = random.randrange(_SERIALS)

    def _address(self, number: int) -> str:
        return socket.inet_ntoa((self.network | number).to_bytes(4))

    def stand_in(
        self, tag: int, vm: Offer, peer: Offer, window: int
    ) -> tuple[int, SocketType, SocketType]:
        """A stream's id, and the sockets that talk to the VM and to its peer."""
        while True:
            self._serial = (self._serial + 1) % _SERIALS
            stream = tag << 20 | self._serial << 1
            if not stream & 0xFFFF:
                continue
            opened: list[SocketType] = []
            try:
                for side, (end, other) in enumerate(((vm, peer), (peer, vm))):
                    opened.append(SocketType(_FAMILY, _KIND))
                    self._repair(opened[-1], stream | side, end, other, window)
            except OSError as error:
                for each in opened:
                    each.close()
                # Another socket still has that id.
                if error.errno != errno.EADDRNOTAVAIL:
                    raise
            else:
                return stream, opened[0], opened[1]

    def _repair(
        self, made: SocketType, number: int, end: Offer, other: Offer, window: int
    ) -> None:
        """Make it what `other` is to `end`. Linux demands this order."""
        put, expected = made.setsockopt, end.syn.next_seq
        mss = min(max(min(end.mss, other.mss), 88), 32767)
        put(TCP, _REPAIR, 1)
        put(TCP, socket.TCP_MAXSEG, mss)
        put(socket.SOL_SOCKET, SO_RCVBUFFORCE, _BUFFER_BYTES)
        put(socket.SOL_SOCKET, SO_SNDBUFFORCE, _BUFFER_BYTES)
        put(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        # As signed integers, which Python takes much more quickly than bytes.
        put(TCP, _QUEUE, _RECEIVED)
        put(TCP, _QUEUE_SEQ, distance(expected, 0))
        put(TCP, _QUEUE, _SENT)
        put(TCP, _QUEUE_SEQ, distance(other.syn.next_seq, 0))
        made.bind(self._own)
        made.connect((self._address(number >> 16), number & 0xFFFF))
        options = _option(MSS, mss, 0) + _option(
            WINDOW_SCALE, end.scale_with(other), _OWN_SCALE
        )
        if end.has_sack and other.has_sack:
            options += _option(SACK, 0, 0)
        put(TCP, _OPTIONS, options)
        room = end.syn.window
        put(TCP, _WINDOW, _window(expected, room, room, window, expected))
        # This value sends no probe.
        put(TCP, _REPAIR, -1)
        put(TCP, socket.TCP_NODELAY, 1)

    def inject(self, frames: list[bytes]) -> None:
        """Have the flow cache sort frames, as if they had just arrived."""
        self._inward.send_made(frames)

    def tell_too_big(self, number: int, seq: bytes, mtu: int) -> None:
        """Give a socket the ICMP error that one of its segments has caused."""
        own, router = (self.network | 1).to_bytes(4), (self.network | 2).to_bytes(4)
        far = (self.network | number >> 16).to_bytes(4)
        quote = craft.ipv4(own, far, TCP, mtu) + struct.pack(
            "!HH", PORT, number & 0xFFFF
        )
        error = craft.with_checksum(struct.pack("!BB4xH", 3, 4, mtu) + quote + seq, 2)
        link = bytes(12) + IPV4.to_bytes(2)
        self.inject([link + craft.ipv4(router, own, ICMP, len(error)) + error])

    def close(self) -> None:
        _run("ip", "link", "delete", self._name, check=False)
